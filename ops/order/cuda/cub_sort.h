#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace reel::detail::cuda {

struct RadixSortCall {
  void* workspace = nullptr;  ///< null asks only for `workspace_bytes`
  size_t workspace_bytes = 0;
  const void* keys = nullptr;
  const uint32_t* order = nullptr;
  void* sorted_keys = nullptr;
  uint32_t* sorted_order = nullptr;
  uint32_t count = 0;
  int bits = 0;  ///< the keys have 64 bits if this is over 32
  cudaStream_t stream = nullptr;
};

cudaError_t cub_radix_sort(RadixSortCall& call);

}  // namespace reel::detail::cuda
