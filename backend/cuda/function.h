#pragma once

#include <string>

#include "reel/backend/cuda/runtime.h"

namespace reel::detail::cuda {

struct Grid {
  int64_t blocks = 1;
  int threads = 256;
  int blocks_y = 1;
  int threads_y = 1;
  int64_t shared_bytes = 0;  ///< dynamic shared memory; the limit is raised as needed
  bool cooperative = false;  ///< all blocks are resident at once, so they may wait for each other
};

/// A kernel compiled by NVRTC for the current GPU. It stays loaded, and copies are cheap.
class Kernel {
 public:
  Kernel() = default;

  /// `source` defines `extern "C" __global__ void <entry>(...)`, and may include any "reel/.../*.kernel.h" or "*.cuh".
  /// Compiled code is cached in memory and on disk. Without a GPU the source is compiled but not loaded.
  Kernel(const std::string& entry, const std::string& source);

  /// `parameters` points to each of the kernel's parameters.
  void launch_packed(const Grid& grid, cudaStream_t stream, void** parameters) const;

  /// Each argument must have the very type of its parameter.
  template <class... Arguments>
  void launch(const Grid& grid, cudaStream_t stream, Arguments... arguments) const {
    void* parameters[] = {static_cast<void*>(&arguments)...};
    launch_packed(grid, stream, parameters);
  }

  [[nodiscard]] cudaKernel_t handle() const { return handle_; }

 private:
  cudaKernel_t handle_ = nullptr;
};

/// The C++ type of a dtype's elements as kernel source spells it, within namespace reel::detail.
constexpr const char* type_name(DType dtype) { return info_of(dtype).cpp_type; }

}  // namespace reel::detail::cuda
