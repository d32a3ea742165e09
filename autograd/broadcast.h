#pragma once

#include "reel/tensor/tensor.h"

// Converting between a shape and the one that it broadcasts to.
namespace reel::detail {

/// The dimensions of `to` along which `from` is repeated.
Dims broadcast_dims(const Shape& from, const Shape& to);

/// A recorded view of `tensor` with `shape`, which lacks only leading dimensions of size 1.
Tensor without_leading_ones(const Tensor& tensor, const Shape& shape);

/// A recorded view of `tensor` that repeats it to `shape`.
Tensor broadcast_view(const Tensor& tensor, const Shape& shape);

}  // namespace reel::detail
