#pragma once

#include <cuda_runtime_api.h>

#include "reel/ops/random/sampler.h"

namespace reel::detail::sampler {

/// Fills `count` contiguous floats with the draw at (seed, offset).
cudaError_t fill_on_gpu(Distribution distribution, float* output, int64_t count, Argument seed, Argument offset,
                        cudaStream_t stream);

}  // namespace reel::detail::sampler
