#pragma once

#include "reel/tensor/base.kernel.h"

namespace reel::detail {

/// The copies and scalar values that go into or come out of a replay. They are passed as a kernel parameter, so that no
/// copy from the host is needed.
struct Exchange {
  static constexpr int most_copies = 8;
  static constexpr int most_values = 96;

  struct Copy {
    char* to;
    const char* from;
    int64_t bytes;
  };

  Copy copies[most_copies];
  int64_t values[most_values];
  int64_t* slots;
  int64_t value_count;
};

#ifdef __CUDACC_RTC__
/// Each row of blocks makes one copy.
__global__ void exchange_bytes(const __grid_constant__ Exchange batch) {
  if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x < batch.value_count)
    batch.slots[threadIdx.x] = batch.values[threadIdx.x];
  const Exchange::Copy copy = batch.copies[blockIdx.y];
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  const bool is_aligned = (reinterpret_cast<uint64_t>(copy.to) | reinterpret_cast<uint64_t>(copy.from)) % 16 == 0;
  const int64_t chunks = is_aligned ? copy.bytes / 16 : 0;
  for (int64_t i = first; i < chunks; i += step)
    reinterpret_cast<uint4*>(copy.to)[i] = reinterpret_cast<const uint4*>(copy.from)[i];
  for (int64_t i = 16 * chunks + first; i < copy.bytes; i += step) copy.to[i] = copy.from[i];
}
#endif

}  // namespace reel::detail
