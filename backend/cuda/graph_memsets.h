#pragma once

#include <cuda_runtime_api.h>

namespace reel::detail::cuda {

/// Replaces the graph's memset nodes with kernels. cuDNN and cuBLAS clear a counter before many of their kernels. On an
/// H100 a memset between two kernels leaves the GPU idle for about 10 µs, and a third kernel for 2.
void turn_memsets_into_kernels(cudaGraph_t graph);

}  // namespace reel::detail::cuda
