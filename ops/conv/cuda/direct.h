#pragma once

#include "reel/ops/conv/primitive.h"

namespace reel::detail {

/// One thread for each element of the result: slow, but it takes every convolution.
PlanPtr prepare_direct_convolution(const Convolution& convolution, Uses operands);
/// Adds the bias to the result in place.
PlanPtr prepare_bias_addition(const Convolution& convolution, Uses operands);

}  // namespace reel::detail
