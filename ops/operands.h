#pragma once

#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"

// Getting a layer's tensors ready for a formula or a vendor call.
namespace reel::detail {

/// An optional tensor, or the number that stands for its absence.
inline Input or_number(const Tensor& tensor, double number) { return tensor.defined() ? Input(tensor) : Input(number); }

/// `tensor` as a view of that shape. An undefined tensor passes.
inline Tensor viewed(const Tensor& tensor, const Shape& shape) {
  return !tensor.defined() || tensor.shape() == shape ? tensor : tensor.view(shape);
}

/// `tensor` if it has the strides of the dense `model`, else an unrecorded copy that has.
inline Tensor laid_out_like(const Tensor& model, const Tensor& tensor) {
  if (same_strides(model.shape(), model.strides(), tensor.strides())) return tensor;
  const Tensor copy = allocate_like(model);
  copy_into(copy, tensor);
  return copy;
}

/// The dimensions from `first` up to, but not including, `end`.
inline Dims dims_between(int64_t first, int64_t end) {
  Dims dims;
  for (int64_t dim = first; dim < end; ++dim) dims.push_back(dim);
  return dims;
}

/// `shape` with size 1 along `dims`.
inline Shape collapsed(Shape shape, const Dims& dims) {
  for (const int64_t dim : dims) shape[static_cast<size_t>(dim)] = 1;
  return shape;
}

}  // namespace reel::detail
