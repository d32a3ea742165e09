#pragma once

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// The recorded result for a GPU tensor that is not empty, and 0 < p < 1.
Tensor dropout_by_cudnn(const Tensor& input, double p, const RandomDraw& random);

}  // namespace reel::detail
