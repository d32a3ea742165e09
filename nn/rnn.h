#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "reel/nn/module.h"
#include "reel/ops/rnn/rnn.h"

// Recurrent layers and their cells. The options that PyTorch has come first, in its order; the rest are cuDNN's extras,
// and work on every device. ops/rnn/rnn.h describes the shapes.
namespace reel::nn {

struct RNNOptions {
  int64_t num_layers = 1;
  std::string nonlinearity = "tanh";  ///< or "relu"
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  ///< between layers, in training mode
  bool bidirectional = false;
  std::string bias_mode = "double";  ///< with `bias`: "input" has only bias_ih, "recurrent" only bias_hh
  bool skip_input = false;           ///< the first layer has no weight_ih; needs input_size == hidden_size
  std::string algorithm = "auto";    ///< see RecurrenceOptions
};

struct GRUOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
  std::string bias_mode = "double";
  bool skip_input = false;
  std::string algorithm = "auto";
};

struct LSTMOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
  int64_t proj_size = 0;                                       ///< if not 0, h and the output are projected to this
  double cell_min = -std::numeric_limits<double>::infinity();  ///< the cell state is clamped to these at each step
  double cell_max = std::numeric_limits<double>::infinity();
  std::string bias_mode = "double";
  bool skip_input = false;
  std::string algorithm = "auto";
};

/// See RecurrenceOptions.
struct RNNForwardOptions {
  Tensor state{};
  Tensor lengths{};
};

struct LSTMForwardOptions {
  LSTMState state{};
  Tensor lengths{};
};

/// What RNN, GRU and LSTM share. Each layer's parameters lie in one buffer, so no step has to pack them.
class RNNBase : public Module {
 public:
  [[nodiscard]] int64_t input_size() const { return input_size_; }
  [[nodiscard]] int64_t hidden_size() const { return hidden_size_; }
  [[nodiscard]] int64_t num_layers() const { return options_.num_layers; }
  [[nodiscard]] bool bidirectional() const { return options_.bidirectional; }

  /// The parameter of that name, such as "weight_hh_l0" or "bias_ih_l1_reverse".
  [[nodiscard]] Tensor& weight(std::string_view name);
  /// The parameters as lstm() and its kin take them.
  [[nodiscard]] std::vector<RNNWeights> all_weights() const;

  void reset_parameters();
  /// Moves the parameters back into their buffers after some were assigned to. It only saves time, and to() calls it.
  void flatten_parameters();

  [[nodiscard]] std::string extra_repr() const override;

 protected:
  /// \cond
  RNNBase(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size, LSTMOptions options);
  [[nodiscard]] RecurrenceOptions recurrence(const RNNForwardOptions& given) const;
  [[nodiscard]] const LSTMOptions& settings() const { return options_; }
  /// \endcond

 private:
  void on_converted() override { flatten_parameters(); }

  const char* name_;
  int64_t input_size_;
  int64_t hidden_size_;
  LSTMOptions options_;
  std::vector<std::pair<std::string, Tensor*>> slots_;  ///< five for each layer and direction, absent ones too
};

class RNN : public RNNBase {
 public:
  RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});

  [[nodiscard]] RNNResult forward(const Tensor& input, const RNNForwardOptions& options = {}) const;
  RNNResult operator()(const Tensor& input, const RNNForwardOptions& options = {}) const {
    return detail::call_module(*this, input, options);
  }
  [[nodiscard]] std::string extra_repr() const override;

 private:
  bool relu_;
};

class GRU : public RNNBase {
 public:
  GRU(int64_t input_size, int64_t hidden_size, const GRUOptions& options = {});

  [[nodiscard]] RNNResult forward(const Tensor& input, const RNNForwardOptions& options = {}) const;
  RNNResult operator()(const Tensor& input, const RNNForwardOptions& options = {}) const {
    return detail::call_module(*this, input, options);
  }
};

class LSTM : public RNNBase {
 public:
  LSTM(int64_t input_size, int64_t hidden_size, const LSTMOptions& options = {});

  [[nodiscard]] LSTMResult forward(const Tensor& input, const LSTMForwardOptions& options = {}) const;
  LSTMResult operator()(const Tensor& input, const LSTMForwardOptions& options = {}) const {
    return detail::call_module(*this, input, options);
  }
};

using reel::LSTMState;

struct CellOptions {
  bool bias = true;
};

struct RNNCellOptions {
  bool bias = true;
  std::string nonlinearity = "tanh";  ///< or "relu"
};

/// What the cells share. A cell makes one step; a state that is left out stands for zeros.
class RNNCellBase : public Module {
 public:
  void reset_parameters();
  [[nodiscard]] std::string extra_repr() const override;

  Tensor& weight_ih;
  Tensor& weight_hh;
  Tensor& bias_ih;
  Tensor& bias_hh;

 protected:
  /// \cond
  RNNCellBase(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size, bool bias);
  /// \endcond
};

class RNNCell : public RNNCellBase {
 public:
  RNNCell(int64_t input_size, int64_t hidden_size, const RNNCellOptions& options = {});

  [[nodiscard]] Tensor forward(const Tensor& input, const Tensor& hx = {}) const;
  Tensor operator()(const Tensor& input, const Tensor& hx = {}) const { return detail::call_module(*this, input, hx); }
  [[nodiscard]] std::string extra_repr() const override;

 private:
  bool relu_;
};

class GRUCell : public RNNCellBase {
 public:
  GRUCell(int64_t input_size, int64_t hidden_size, const CellOptions& options = {});

  [[nodiscard]] Tensor forward(const Tensor& input, const Tensor& hx = {}) const;
  Tensor operator()(const Tensor& input, const Tensor& hx = {}) const { return detail::call_module(*this, input, hx); }
};

class LSTMCell : public RNNCellBase {
 public:
  LSTMCell(int64_t input_size, int64_t hidden_size, const CellOptions& options = {});

  [[nodiscard]] LSTMState forward(const Tensor& input, const LSTMState& hx = {}) const;
  LSTMState operator()(const Tensor& input, const LSTMState& hx = {}) const {
    return detail::call_module(*this, input, hx);
  }
};

}  // namespace reel::nn
