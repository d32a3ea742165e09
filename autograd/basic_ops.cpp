#include "reel/autograd/apply.h"
#include "reel/autograd/broadcast.h"
#include "reel/autograd/copy_backward.h"
#include "reel/compiler/expr/copy.h"

namespace reel::detail {
namespace {

const Formula& addition() {
  static const Formula formula("add", [](Value a, Value b) { return a + b; });
  return formula;
}

}  // namespace

Tensor sum_of_two(const Tensor& a, const Tensor& b, std::optional<DType> dtype) {
  return apply(addition(), {a, b}, {.dtype = dtype});
}

void add_into(const Tensor& total, const Tensor& addend) { evaluate_into({total}, addition(), {total, addend}); }

Tensor converted(const Tensor& tensor, DType dtype, Device device) {
  const Layout& layout = layout_of(tensor);
  Tensor copy = allocate(layout.shape, is_dense(layout) ? layout.strides : strides_like(layout.shape, layout.strides),
                         dtype, device);
  copy_into(copy, tensor);
  return autograd::record({.name = "to", .inputs = {tensor}}, std::move(copy), CopyBackward());
}

Tensor sum_to(const Tensor& tensor, const Shape& shape, std::optional<DType> dtype) {
  static const Formula sum("sum_to", [](Value x) { return sum_of(x); });
  if (!broadcasts_to(shape, tensor.shape())) fail("sum_to", "shape {} does not broadcast to {}", shape, tensor.shape());
  const Dims over = broadcast_dims(shape, tensor.shape());
  const bool is_summed = over.empty() && dtype.value_or(tensor.dtype()) == tensor.dtype();
  return without_leading_ones(is_summed ? tensor : apply(sum, {tensor}, {.over = over, .outputs = {{Per::row, dtype}}}),
                              shape);
}

}  // namespace reel::detail
