#pragma once

#include <numbers>

#include "reel/tensor/expression/value.h"

// Pieces of formulas that activations share with other ops.
namespace reel::expr {

/// log(sigmoid(x)). Its symbolic second derivative is wrong at 0, so give formulas that use it an explicit first one.
inline Value log_sigmoid(Value x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

/// GELU in its tanh form. (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel in the negative tail.
inline Value tanh_gelu(Value x) {
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * (slope + (0.044715 * slope) * square(x)));
}

/// x within [low, high]. NaN passes, and the gradient is 0 at the bounds.
inline Value clip(Value x, Value low, Value high) { return where(x <= low, low, where(x >= high, high, x)); }

}  // namespace reel::expr
