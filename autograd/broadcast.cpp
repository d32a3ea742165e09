#include "reel/autograd/broadcast.h"

#include "reel/autograd/views.h"
#include "reel/runtime/allocate.h"

namespace reel::detail {

Dims broadcast_dims(const Shape& from, const Shape& to) {
  const size_t lead = to.size() - from.size();
  Dims dims;
  for (size_t d = 0; d < to.size(); ++d) {
    if (to[d] != (d < lead ? 1 : from[d - lead])) dims.push_back(static_cast<int64_t>(d));
  }
  return dims;
}

Tensor without_leading_ones(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  const Strides strides(tensor.strides().end() - shape.size(), tensor.strides().end());
  return autograd::record({.name = "squeeze", .inputs = {tensor}},
                          make_view(tensor, {shape, strides, tensor.storage_offset(), tensor.dtype()}),
                          [](const autograd::Backward& step) -> autograd::Grads {
                            return {broadcast_view(step.grad(), step.input_shape(0))};
                          });
}

Tensor broadcast_view(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  const Layout layout{shape, broadcast_strides(layout_of(tensor), shape), tensor.storage_offset(), tensor.dtype()};
  return autograd::record({.name = "expand", .inputs = {tensor}}, make_view(tensor, layout),
                          [](const autograd::Backward& step) -> autograd::Grads { return {step.grad()}; });
}

}  // namespace reel::detail
