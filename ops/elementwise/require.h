#pragma once

#include "reel/tensor/tensor.h"

namespace reel::detail {

/// Throws an Error with `message` unless every element of the bool `condition` holds: at once on the CPU, and at the
/// next synchronization on the GPU. It reads nothing back, so a step that calls it can be replayed. `message` must live
/// for ever.
void require(const Tensor& condition, const char* message);
/// The same for a condition on each item of a batch. It also reports which item failed.
void require_each(const Tensor& condition, const char* message);

}  // namespace reel::detail
