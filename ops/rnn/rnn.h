#pragma once

#include <limits>
#include <string>
#include <tuple>
#include <vector>

#include "reel/tensor/tensor.h"

// Recurrent layers and their cells, as functions of their weights. nn/rnn.h has the modules.
// Under Autocast they run in the lower precision. All have derivatives of every order.
namespace reel {

/// The weights of one layer in one direction. The gates are stacked in PyTorch's order: (input, forget, cell, output)
/// for an LSTM and (reset, update, new) for a GRU.
struct RNNWeights {
  /// [gates * hidden, features]. Without it the input must have `hidden` features, and is added to every gate as it is.
  Tensor weight_ih{};
  Tensor weight_hh{};  ///< [gates * hidden, hidden], or [gates * hidden, projected]
  Tensor bias_ih{};    ///< [gates * hidden]; either bias may be left out
  Tensor bias_hh{};
  Tensor weight_hr{};  ///< [projected, hidden]: an LSTM's optional projection of its hidden state
};

/// An LSTM's hidden state and cell state. One that is undefined stands for zeros.
struct LSTMState {
  Tensor h{};
  Tensor c{};

  /// The same values without history, for truncated backpropagation through time.
  [[nodiscard]] LSTMState detach() const;

  operator std::tuple<Tensor&, Tensor&>() { return {h, c}; }
};

struct RNNResult {
  Tensor output;  ///< the last layer at every step: [steps, batch, directions * hidden]
  Tensor state;   ///< every layer after its last step: [layers * directions, batch, hidden]

  operator std::tuple<Tensor&, Tensor&>() { return {output, state}; }
};

struct LSTMResult {
  Tensor output;
  LSTMState state;

  operator std::tuple<Tensor&, LSTMState&>() { return {output, state}; }
};

struct RecurrenceOptions {
  Tensor state{};  ///< [layers * directions, batch, hidden]; zeros by default
  /// Integers [batch], in any order, on the CPU or on the input's device. Past its length a sequence's input is ignored
  /// and its output is zero. Its final state is the one at its length, where the reverse direction starts.
  Tensor lengths{};
  double dropout = 0;  ///< of the output of each layer but the last, while `training`
  bool training = true;
  bool bidirectional = false;
  bool batch_first = false;  ///< input and output are [batch, steps, features]; the state is not affected
  /// "auto", or the cuDNN algorithm to use wherever it applies: "standard", "persist_static", "persist_dynamic" or
  /// "persist_static_small_h".
  std::string algorithm = "auto";
};

/// As RecurrenceOptions.
struct LSTMRecurrenceOptions {
  LSTMState state{};
  Tensor lengths{};
  double dropout = 0;
  bool training = true;
  bool bidirectional = false;
  bool batch_first = false;
  double cell_min = -std::numeric_limits<double>::infinity();  ///< the cell state is clamped to these at each step
  double cell_max = std::numeric_limits<double>::infinity();
  std::string algorithm = "auto";
};

/// A stack of layers over `input`, which is [steps, batch, features] or, unbatched, [steps, features].
/// `weights` has an entry for each layer, or two if bidirectional: forward, then reverse.
[[nodiscard]] RNNResult rnn_tanh(const Tensor& input, const std::vector<RNNWeights>& weights,
                                 const RecurrenceOptions& options = {});
[[nodiscard]] RNNResult rnn_relu(const Tensor& input, const std::vector<RNNWeights>& weights,
                                 const RecurrenceOptions& options = {});
[[nodiscard]] RNNResult gru(const Tensor& input, const std::vector<RNNWeights>& weights,
                            const RecurrenceOptions& options = {});
[[nodiscard]] LSTMResult lstm(const Tensor& input, const std::vector<RNNWeights>& weights,
                              const LSTMRecurrenceOptions& options = {});

/// One step: the state that follows `hx`, which is [batch, hidden] or `{}` for zeros. `input` is [batch, features].
/// Both may leave out the batch.
[[nodiscard]] Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hx, const Tensor& weight_ih,
                                   const Tensor& weight_hh, const Tensor& bias_ih = {}, const Tensor& bias_hh = {});
[[nodiscard]] Tensor rnn_relu_cell(const Tensor& input, const Tensor& hx, const Tensor& weight_ih,
                                   const Tensor& weight_hh, const Tensor& bias_ih = {}, const Tensor& bias_hh = {});
[[nodiscard]] Tensor gru_cell(const Tensor& input, const Tensor& hx, const Tensor& weight_ih, const Tensor& weight_hh,
                              const Tensor& bias_ih = {}, const Tensor& bias_hh = {});
[[nodiscard]] LSTMState lstm_cell(const Tensor& input, const LSTMState& hx, const Tensor& weight_ih,
                                  const Tensor& weight_hh, const Tensor& bias_ih = {}, const Tensor& bias_hh = {});

}  // namespace reel
