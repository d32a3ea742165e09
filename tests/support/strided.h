#pragma once

#include "reel/compiler/expr/copy.h"

namespace reel::testing {

/// A copy of `tensor` with gaps between its elements, and an odd offset.
inline Tensor with_gaps(const Tensor& tensor) {
  detail::Layout layout{tensor.shape(), detail::contiguous_strides(tensor.shape()), 1, tensor.dtype()};
  for (int64_t& stride : layout.strides) stride *= 2;
  const Tensor buffer = detail::allocate({2 * tensor.numel() + 1}, tensor.dtype(), tensor.device());
  detail::fill_with(buffer, tensor.is_floating_point() ? Scalar(__builtin_nan("")) : Scalar(99));
  Tensor copy = detail::alias(buffer, layout);
  detail::copy_into(copy, tensor);
  return copy;
}

}  // namespace reel::testing
