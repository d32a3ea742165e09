#include "reel/autograd/views.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/rnn/layer.h"
#include "reel/tensor/checks.h"

namespace reel::detail::rnn {
namespace {

constexpr std::array weight_names{"weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh"};

void check_direction(const Spec& spec, const Tensor& input, int64_t features, const RNNWeights& weights) {
  const char* op = spec.op;
  check_rank(op, "weight_hh", weights.weight_hh, 2);
  for (size_t i = 0; i < weight_fields.size(); ++i) {
    const Named weight{weight_names[i], weights.*weight_fields[i]};
    check_same_device(op, {{"input", input}, weight});
    check_same_dtype(op, {{"input", input}, weight});
  }

  const Shape& shape = weights.weight_hh.shape();
  const int64_t gates = gate_count(spec.cell);
  const int64_t hidden = shape[0] / gates;
  const bool projects = weights.weight_hr.defined();
  if (projects && spec.cell != Cell::lstm) fail(op, "weight_hr is given, but only an LSTM has a projection");
  if (shape.numel() == 0 || shape[0] % gates != 0 || (!projects && shape[1] != hidden)) {
    fail(op, "weight_hh has shape {}, but must be [{} * hidden, {}] and not empty", shape, gates,
         projects ? "projected" : "hidden");
  }
  if (projects) check_shape_is(op, "weight_hr", weights.weight_hr, {shape[1], hidden});
  if (weights.bias_ih.defined()) check_shape_is(op, "bias_ih", weights.bias_ih, {shape[0]});
  if (weights.bias_hh.defined()) check_shape_is(op, "bias_hh", weights.bias_hh, {shape[0]});

  if (!weights.weight_ih.defined()) {
    if (features == hidden) return;
    fail(op, "a layer that skips the input transform needs {} features, its hidden size, but gets {}", hidden,
         features);
  }
  check_rank(op, "weight_ih", weights.weight_ih, 2);
  if (weights.weight_ih.size(1) != features) {
    fail(op, "a layer gets {} features from input {}, but its weight_ih {} expects {}", features, input.shape(),
         weights.weight_ih.shape(), weights.weight_ih.size(1));
  }
  check_shape_is(op, "weight_ih", weights.weight_ih, {shape[0], features});
}

}  // namespace

void check_weights(const Spec& spec, const Tensor& input, int64_t features, std::span<const RNNWeights> directions) {
  for (const RNNWeights& weights : directions) check_direction(spec, input, features, weights);
  for (size_t i = 0; i < weight_fields.size(); ++i) {
    const Tensor& forward = directions.front().*weight_fields[i];
    const Tensor& reverse = directions.back().*weight_fields[i];
    if (forward.defined() != reverse.defined() || (forward.defined() && forward.shape() != reverse.shape())) {
      fail(spec.op, "the two directions of a layer must both have {}, in one shape, or both lack it", weight_names[i]);
    }
  }
}

void flatten_weights(std::span<const RNNWeights> directions) {
  // cuDNN's order: the matrices of each direction, then the biases of each.
  std::vector<Tensor> parts;
  for (const int64_t rank : {2, 1}) {
    for (const RNNWeights& weights : directions) {
      for (const auto field : weight_fields) {
        if ((weights.*field).defined() && (weights.*field).dim() == rank) parts.push_back(weights.*field);
      }
    }
  }
  if (parts.empty()) return;

  const DType dtype = parts[0].dtype();
  const Device device = parts[0].device();
  int64_t total = 0;
  bool is_flat = true;
  for (const Tensor& part : parts) {
    if (!part.is_leaf() || part.dtype() != dtype || part.device() != device) return;
    is_flat = is_flat && share_storage(part, parts[0]) && part.storage_offset() == total && part.is_contiguous();
    total += part.numel();
  }
  if (is_flat) return;

  const Tensor buffer = allocate({total}, dtype, device);
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    const Tensor place = alias(buffer, {part.shape(), contiguous_strides(part.shape()), offset, dtype});
    copy_into(place, part);
    replace_data(part, place);
    offset += part.numel();
  }
}

}  // namespace reel::detail::rnn
