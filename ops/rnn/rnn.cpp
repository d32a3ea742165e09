#include "reel/ops/rnn/rnn.h"

#include <cmath>

#include "reel/autograd/apply.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/dropout/dropout.h"
#include "reel/ops/rnn/layer.h"
#include "reel/ops/rnn/lengths.h"
#include "reel/tensor/checks.h"

// A stack of layers: its arguments are checked here, and each layer is an op of its own.
namespace reel {
namespace detail::rnn {
namespace {

Tensor lowered(const Tensor& tensor) { return autocast(Precision::lower, tensor); }

/// Zeros past the lengths. Padding may hold anything, and 0 * NaN would spoil the gradient of the weights.
Tensor without_padding(Cell cell, const Tensor& input, const Tensor& lengths) {
  const auto mask = [](Value x, Value time, Value length, Value bound) {
    return where(index_in_range(length, bound) && time < length, x, 0);
  };
  // A bad length on a GPU is reported under the formula's name. These are in the order of Cell.
  static const Formula masks[] = {
      {"rnn_relu's lengths", mask}, {"rnn_tanh's lengths", mask}, {"lstm's lengths", mask}, {"gru's lengths", mask}};
  const Tensor column = lengths.unsqueeze(1);
  return apply(masks[static_cast<int>(cell)],
               {input, Input::coordinate(0), Input::exact(column), Input::exact(input.size(0) + 1)});
}

/// cuDNN clips the cell state wherever it reads it, so it clips the initial one but not the final one. Clipping both
/// out here makes every route agree.
Tensor clipped(const Tensor& c, Clip clip) {
  return c.defined() && (std::isfinite(clip.min) || std::isfinite(clip.max)) ? c.clamp(clip.min, clip.max) : c;
}

/// An initial state as [layers * directions, batch, width].
Tensor checked_state(const char* op, const char* what, const Tensor& given, const Tensor& input, Shape shape,
                     bool batched) {
  if (!given.defined()) return given;
  const Tensor state = lowered(given);
  check_same_device(op, {{"input", input}, {what, state}});
  check_same_dtype(op, {{"input", input}, {what, state}});
  if (!batched) shape.erase(shape.begin() + 1);
  if (state.shape() != shape) {
    fail(op, "{} has shape {}, but must be {}: [layers * directions, {}features]", what, state.shape(), shape,
         batched ? "batch, " : "");
  }
  return batched ? state : state.unsqueeze(1);
}

Results run_stack(const char* op, Cell cell, const Tensor& given, std::vector<RNNWeights> weights,
                  const LSTMRecurrenceOptions& options) {
  const Spec spec{op,
                  cell,
                  options.bidirectional ? 2 : 1,
                  {options.cell_min, options.cell_max},
                  choose_algorithm(op, options.algorithm)};
  const auto directions = static_cast<size_t>(spec.directions);
  check_floating(op, "input", given);
  check_rank(op, "input", given, 2, 3);
  if (!(options.dropout >= 0 && options.dropout <= 1)) fail(op, "dropout is {}, not in [0, 1]", options.dropout);
  if (!(spec.clip.min <= spec.clip.max)) fail(op, "cell_min {} is not below cell_max {}", spec.clip.min, spec.clip.max);
  if (weights.empty() || weights.size() % directions != 0) {
    fail(op, "weights has {} entries, but needs {} for each layer", weights.size(), directions);
  }

  const Tensor input = lowered(given);
  const bool batched = input.dim() == 3;
  Tensor x = !batched ? input.unsqueeze(1) : (options.batch_first ? input.transpose(0, 1) : input);
  const int64_t batch = x.size(1);
  if (x.size(0) == 0) fail(op, "input {} has no steps", input.shape());

  int64_t features = x.size(2);
  for (RNNWeights& direction : weights) {
    for (const auto field : weight_fields) direction.*field = lowered(direction.*field);
  }
  for (size_t first = 0; first < weights.size(); first += directions) {
    check_weights(spec, input, features, {&weights[first], directions});
    check_shape_is(op, "each layer's weight_hh", weights[first].weight_hh, weights[0].weight_hh.shape());
    features = spec.directions * weights[first].weight_hh.size(1);
  }
  const auto count = static_cast<int64_t>(weights.size());
  const Shape& recurrent = weights[0].weight_hh.shape();
  const Tensor h = checked_state(op, "the hidden state", options.state.h, input, {count, batch, recurrent[1]}, batched);
  const Tensor c =
      checked_state(op, "the cell state", options.state.c, input, {count, batch, recurrent[0] / 4}, batched);

  Tensor host_lengths;
  Tensor lengths;
  if (options.lengths.defined()) {
    lengths = checked_lengths(op, "lengths", options.lengths, batch, x.size(0), x.device());
    if (!lengths.is_cuda()) host_lengths = lengths;
    lengths = lengths.to(x.device(), int64);
    x = without_padding(cell, x, lengths);
  }

  TensorList final_h;
  TensorList final_c;
  for (size_t first = 0; first < weights.size(); first += directions) {
    const auto part = [&](const Tensor& state) {
      const bool is_whole = !state.defined() || count == spec.directions;
      return is_whole ? state : state.narrow(0, static_cast<int64_t>(first), spec.directions);
    };
    if (first > 0) x = dropout(x, {.p = options.dropout, .training = options.training});
    const Layer layer{x,
                      part(h),
                      clipped(part(c), spec.clip),
                      {weights[first], directions == 2 ? weights[first + 1] : RNNWeights{}},
                      lengths};
    const Results results = run_layer(spec, layer, host_lengths);
    x = results.output;
    final_h.push_back(results.h);
    final_c.push_back(clipped(results.c, spec.clip));
  }

  const auto joined = [&](const TensorList& states) {
    if (!states[0].defined()) return Tensor();
    const Tensor all = states.size() == 1 ? states[0] : cat(states);
    return batched ? all : all.squeeze(1);
  };
  return {!batched ? x.squeeze(1) : (options.batch_first ? x.transpose(0, 1) : x), joined(final_h), joined(final_c)};
}

RNNResult run_with_one_state(const char* op, Cell cell, const Tensor& input, const std::vector<RNNWeights>& weights,
                             const RecurrenceOptions& options) {
  const Results results = run_stack(op, cell, input, weights,
                                    {.state = {.h = options.state},
                                     .lengths = options.lengths,
                                     .dropout = options.dropout,
                                     .training = options.training,
                                     .bidirectional = options.bidirectional,
                                     .batch_first = options.batch_first,
                                     .algorithm = options.algorithm});
  return {results.output, results.h};
}

}  // namespace

Algorithm choose_algorithm(std::string_view op, std::string_view name) {
  return static_cast<Algorithm>(choose(
      op, "algorithm", name, {"auto", "standard", "persist_static", "persist_dynamic", "persist_static_small_h"}));
}

}  // namespace detail::rnn

using detail::rnn::Cell;

LSTMState LSTMState::detach() const { return {h.defined() ? h.detach() : h, c.defined() ? c.detach() : c}; }

RNNResult rnn_tanh(const Tensor& input, const std::vector<RNNWeights>& weights, const RecurrenceOptions& options) {
  return detail::rnn::run_with_one_state("rnn_tanh", Cell::tanh, input, weights, options);
}

RNNResult rnn_relu(const Tensor& input, const std::vector<RNNWeights>& weights, const RecurrenceOptions& options) {
  return detail::rnn::run_with_one_state("rnn_relu", Cell::relu, input, weights, options);
}

RNNResult gru(const Tensor& input, const std::vector<RNNWeights>& weights, const RecurrenceOptions& options) {
  return detail::rnn::run_with_one_state("gru", Cell::gru, input, weights, options);
}

LSTMResult lstm(const Tensor& input, const std::vector<RNNWeights>& weights, const LSTMRecurrenceOptions& options) {
  const auto [output, h, c] = detail::rnn::run_stack("lstm", Cell::lstm, input, weights, options);
  return {output, {h, c}};
}

}  // namespace reel
