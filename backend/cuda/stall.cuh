#pragma once

#include "reel/tensor/base.kernel.h"

namespace reel::detail {

__global__ void stall_for(int64_t cycles) {
  const int64_t start = clock64();
  while (clock64() - start < cycles) continue;
}

}  // namespace reel::detail
