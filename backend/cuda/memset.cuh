#pragma once

#include "reel/backend/cuda/overlap.cuh"
#include "reel/tensor/base.kernel.h"

namespace reel::detail {

/// Repeats the four bytes of `pattern`. Each thread sets 16 bytes.
__global__ void set_bytes(char* to, int64_t bytes, uint32_t pattern) {
  overlap_launch();
  const int64_t first = 16 * (int64_t{blockIdx.x} * blockDim.x + threadIdx.x);
  if (first + 16 <= bytes && reinterpret_cast<uint64_t>(to) % 16 == 0) {
    *reinterpret_cast<uint4*>(to + first) = {pattern, pattern, pattern, pattern};
    return;
  }
  for (int64_t i = first; i < first + 16 && i < bytes; ++i) to[i] = static_cast<char>(pattern >> i % 4 * 8);
}

}  // namespace reel::detail
