#pragma once

#include "reel/nn/module.h"

namespace reel::detail {

/// Drops the gradient of `parameter`, or fills it with zeros.
void clear_gradient(const Tensor& parameter, const nn::ZeroGradOptions& options);

}  // namespace reel::detail
