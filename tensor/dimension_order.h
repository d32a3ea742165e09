#pragma once

#include <span>

#include "reel/tensor/shape.h"

namespace reel::detail {

/// The dimensions of `shape`, innermost first. The first model with strides for both decides the order of two.
Dims dimension_order(const Shape& shape, std::span<const Strides> models);

}  // namespace reel::detail
