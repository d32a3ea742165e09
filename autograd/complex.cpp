#include "reel/autograd/complex.h"

#include "reel/autograd/views.h"
#include "reel/compiler/expr/complex.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/evaluate.h"

namespace reel::detail {

using autograd::Backward;
using autograd::Grads;

Tensor as_real(const Tensor& tensor) {
  if (!tensor.is_complex()) return tensor;
  return autograd::record({.name = "view_as_real", .inputs = {tensor}},
                          make_view(tensor, real_layout(layout_of(tensor))),
                          [](const Backward& step) -> Grads { return {as_complex(step.grad())}; });
}

bool lies_in_pairs(const Tensor& pairs) {
  int64_t all_steps = pairs.storage_offset();
  for (int64_t d = 0; d + 1 < pairs.dim(); ++d) all_steps |= pairs.size(d) > 1 ? pairs.stride(d) : 0;
  return pairs.numel() == 0 || (pairs.stride(-1) == 1 && all_steps % 2 == 0);
}

Tensor as_complex(const Tensor& pairs) {
  const DType dtype = complex_dtype(pairs.dtype());
  const Shape shape(pairs.shape().begin(), pairs.shape().end() - 1);
  Tensor result;
  if (lies_in_pairs(pairs)) {
    Strides strides(pairs.strides().begin(), pairs.strides().end() - 1);
    for (int64_t& stride : strides) stride /= 2;
    result = make_view(pairs, {shape, strides, pairs.storage_offset() / 2, dtype});
  } else {
    result = allocate(shape, dtype, pairs.device());
    copy_into(alias(result, real_layout(layout_of(result))), pairs);
  }
  return autograd::record({.name = "view_as_complex", .inputs = {pairs}}, std::move(result),
                          [](const Backward& step) -> Grads { return {as_real(step.grad())}; });
}

TensorList split_complex(const Tensor& tensor) {
  return autograd::record({.name = "real and imag", .inputs = {tensor}}, parts_of(tensor),
                          [](const Backward& step) -> Grads { return {join_complex(step.grad(0), step.grad(1))}; });
}

Tensor join_complex(const Tensor& real, const Tensor& imaginary) {
  static const Formula both("complex", [](Value x, Value y) { return Values{x, y}; });
  const Device device = real.is_cuda() ? real.device() : imaginary.device();
  Tensor whole = allocate(broadcast_shape("complex", {real, imaginary}), complex_dtype(real.dtype()), device);
  evaluate_into(parts_of(whole), both, {real, imaginary});
  return record_join(std::move(whole), real, imaginary);
}

Tensor by_parts(const Tensor& tensor, const std::function<Tensor(const Tensor&)>& function) {
  if (!tensor.is_complex()) return function(tensor);
  const TensorList parts = split_complex(tensor);
  return join_complex(function(parts[0]), function(parts[1]));
}

Tensor record_join(Tensor whole, const Tensor& real, const Tensor& imaginary) {
  whole = autograd::record({.name = "complex", .inputs = {real, imaginary}}, std::move(whole),
                           [](const Backward& step) { return split_complex(step.grad()); });
  // Parts that share its memory are held by nobody else, so a write need not reach their history.
  whole.impl().untracked = false;
  return whole;
}

}  // namespace reel::detail
