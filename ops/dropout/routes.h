#pragma once

#include "reel/ops/dropout/dropout.h"
#include "reel/runtime/route.h"

namespace reel::detail {

/// Dropout with a generator that keeps its state on the device, for 0 < p < 1 and an input that is not empty. It gives
/// the recorded result, and does not work in place.
using StatefulDropoutRoute = Route<Tensor(const Tensor& input, const DropoutOptions& options)>;
inline constinit StatefulDropoutRoute stateful_dropout_route;

}  // namespace reel::detail
