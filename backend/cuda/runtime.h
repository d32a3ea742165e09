#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "reel/runtime/primitive.h"

namespace reel::detail::cuda {

/// Throws an Error, or OutOfMemory, that names `call`.
void check(cudaError_t status, const char* call);

struct Properties {
  std::string name;
  int architecture = 0;  ///< 90 for compute capability 9.0
  int multiprocessors = 0;
  int64_t shared_memory_per_block = 0;  ///< the most that a kernel can opt in to
};

/// Of the current GPU, which launch() sets before it prepares or runs a plan. Without a GPU those of an H100, so that
/// kernels can be generated and compiled anywhere.
const Properties& properties();

/// Makes `device` current on this thread.
void activate(Device device);
Device current_device();

/// The one compute stream of the current GPU. Plans use their Run's stream instead.
cudaStream_t compute_stream();
inline cudaStream_t stream_of(const Run& run) { return static_cast<cudaStream_t>(run.stream); }

}  // namespace reel::detail::cuda
