#pragma once

#include "reel/tensor/tensor.h"

namespace reel::detail {

/// Drops the gradient of `parameter`, or fills it with zeros.
void clear_gradient(const Tensor& parameter, bool set_to_none);

}  // namespace reel::detail
