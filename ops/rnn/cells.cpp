#include "reel/autograd/apply.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/rnn/layer.h"
#include "reel/tensor/checks.h"

// Single steps from recorded ops: two matrix products and one formula.
namespace reel {
namespace detail::rnn {
namespace {

Tensor input_gates(Cell cell, const Tensor& input, const RNNWeights& weights) {
  if (weights.weight_ih.defined()) return linear(input, weights.weight_ih, weights.bias_ih);
  const Tensor repeated = cat(TensorList(static_cast<size_t>(gate_count(cell)), input), -1);
  return weights.bias_ih.defined() ? repeated + weights.bias_ih : repeated;
}

LSTMState next_state(const Spec& spec, const Tensor& from_input, const LSTMState& state, const RNNWeights& weights) {
  static const Formula tanh_step("rnn_tanh_cell", [](Value x, Value r) { return tanh(x + r); });
  static const Formula relu_step("rnn_relu_cell", [](Value x, Value r) { return relu(x + r); });
  static const Formula gru_step("gru_cell", [](Value x0, Value x1, Value x2, Value r0, Value r1, Value r2, Value h) {
    const Value candidate = tanh(x2 + sigmoid(x0 + r0) * r2);
    return candidate + sigmoid(x1 + r1) * (h - candidate);
  });
  static const Formula lstm_step(
      "lstm_cell", [](Value in, Value forget, Value candidate, Value out, Value old_c, Value min, Value max) {
        const Value unclipped = sigmoid(forget) * old_c + sigmoid(in) * tanh(candidate);
        const Value c = where(unclipped < min, min, where(unclipped > max, max, unclipped));
        return Values{sigmoid(out) * tanh(c), c};
      });

  const Tensor from_state = linear(state.h, weights.weight_hh, weights.bias_hh);
  if (spec.cell == Cell::gru) {
    const std::vector<Tensor> x = from_input.chunk(3, -1);
    const std::vector<Tensor> r = from_state.chunk(3, -1);
    return {apply(gru_step, {x[0], x[1], x[2], r[0], r[1], r[2], state.h})};
  }
  if (spec.cell != Cell::lstm)
    return {apply(spec.cell == Cell::tanh ? tanh_step : relu_step, {from_input, from_state})};
  const std::vector<Tensor> gates = (from_input + from_state).chunk(4, -1);
  const TensorList next =
      apply_all(lstm_step, {gates[0], gates[1], gates[2], gates[3], state.c, spec.clip.min, spec.clip.max});
  return {weights.weight_hr.defined() ? linear(next[0], weights.weight_hr) : next[0], next[1]};
}

LSTMState run_cell(const Spec& spec, const Tensor& given, const LSTMState& state, RNNWeights weights) {
  const char* op = spec.op;
  check_floating(op, "input", given);
  check_rank(op, "input", given, 1, 2);
  const Tensor input = autocast(Precision::lower, given);
  for (const auto field : weight_fields) weights.*field = autocast(Precision::lower, weights.*field);
  check_weights(spec, input, input.size(-1), {&weights, 1});

  Shape shape = input.shape();
  shape.back() = weights.weight_hh.size(1);
  const auto checked = [&](const char* what, const Tensor& part) {
    if (!part.defined()) return input.new_zeros(shape);
    Tensor lowered = autocast(Precision::lower, part);
    check_shape_is(op, what, lowered, shape);
    check_same_device(op, {{"input", input}, {what, lowered}});
    check_same_dtype(op, {{"input", input}, {what, lowered}});
    return lowered;
  };
  const LSTMState old{checked("the hidden state", state.h),
                      spec.cell == Cell::lstm ? checked("the cell state", state.c) : Tensor()};
  return next_state(spec, input_gates(spec.cell, input, weights), old, weights);
}

}  // namespace

Results composed_layer(const Spec& spec, const Layer& layer) {
  const Sizes sizes(spec, layer);
  const bool has_c = spec.cell == Cell::lstm;
  TensorList outputs;
  TensorList final_h;
  TensorList final_c;
  for (int64_t direction = 0; direction < spec.directions; ++direction) {
    const RNNWeights& weights = layer.weights[static_cast<size_t>(direction)];
    const auto initial = [&](const Tensor& given, int64_t width) {
      return given.defined() ? given.select(0, direction) : layer.input.new_zeros({sizes.batch, width});
    };
    LSTMState state{initial(layer.h, sizes.state), has_c ? initial(layer.c, sizes.hidden) : Tensor()};
    std::vector<Tensor> steps = input_gates(spec.cell, layer.input, weights).unbind();
    for (int64_t step = 0; step < sizes.steps; ++step) {
      const int64_t time = direction == 0 ? step : sizes.steps - 1 - step;
      Tensor& slot = steps[static_cast<size_t>(time)];
      const LSTMState next = next_state(spec, slot, state, weights);
      if (layer.lengths.defined()) {
        const Tensor active = layer.lengths.gt(time).unsqueeze(1);
        slot = where(active, next.h, 0);
        state = {where(active, next.h, state.h), has_c ? where(active, next.c, state.c) : Tensor()};
      } else {
        slot = next.h;
        state = next;
      }
    }
    outputs.push_back(stack(steps));
    final_h.push_back(state.h);
    final_c.push_back(state.c);
  }
  return {cat(outputs, 2), stack(final_h), has_c ? stack(final_c) : Tensor()};
}

}  // namespace detail::rnn

using detail::rnn::Cell;
using detail::rnn::run_cell;

Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hx, const Tensor& weight_ih, const Tensor& weight_hh,
                     const Tensor& bias_ih, const Tensor& bias_hh) {
  return run_cell({"rnn_tanh_cell", Cell::tanh}, input, {hx}, {weight_ih, weight_hh, bias_ih, bias_hh}).h;
}

Tensor rnn_relu_cell(const Tensor& input, const Tensor& hx, const Tensor& weight_ih, const Tensor& weight_hh,
                     const Tensor& bias_ih, const Tensor& bias_hh) {
  return run_cell({"rnn_relu_cell", Cell::relu}, input, {hx}, {weight_ih, weight_hh, bias_ih, bias_hh}).h;
}

Tensor gru_cell(const Tensor& input, const Tensor& hx, const Tensor& weight_ih, const Tensor& weight_hh,
                const Tensor& bias_ih, const Tensor& bias_hh) {
  return run_cell({"gru_cell", Cell::gru}, input, {hx}, {weight_ih, weight_hh, bias_ih, bias_hh}).h;
}

LSTMState lstm_cell(const Tensor& input, const LSTMState& hx, const Tensor& weight_ih, const Tensor& weight_hh,
                    const Tensor& bias_ih, const Tensor& bias_hh) {
  return run_cell({"lstm_cell", Cell::lstm}, input, hx, {weight_ih, weight_hh, bias_ih, bias_hh});
}

}  // namespace reel
