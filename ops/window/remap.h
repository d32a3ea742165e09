#pragma once

#include <array>

#include "reel/ops/window/remap.kernel.h"
#include "reel/tensor/tensor.h"

namespace reel::detail {

/// Maps the last `rank` dimensions of `input` through the last `rank` of `axes`, on the tape. `op` lives for ever.
Tensor remap(const char* op, const Tensor& input, int64_t rank, const std::array<AxisMap, 3>& axes);

}  // namespace reel::detail
