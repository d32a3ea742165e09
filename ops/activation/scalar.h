#pragma once

#include "reel/tensor/expression/value.h"

// Pieces of formulas that activations and losses share.
namespace reel::expr {

/// log(sigmoid(x)). Its symbolic second derivative is wrong at 0, so give formulas that use it an explicit first one.
inline Value log_sigmoid(Value x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

/// x within [low, high]. NaN passes, and the gradient is 0 at the bounds.
inline Value clip(Value x, Value low, Value high) { return where(x <= low, low, where(x >= high, high, x)); }

}  // namespace reel::expr
