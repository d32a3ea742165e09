#pragma once

#include <string>

#include "reel/backend/cuda/runtime.h"
#include "reel/tensor/dtype.h"

namespace reel::detail::cuda {

struct Grid {
  int64_t blocks = 1;
  int threads = 256;
  int blocks_y = 1;
  int threads_y = 1;
  int64_t shared_bytes = 0;  ///< dynamic shared memory; the limit is raised as needed
  bool cooperative = false;  ///< all blocks are resident at once, so they may synchronize with each other
  bool overlaps = false;     ///< the kernel waits by itself for those before it: see overlap.h
};

/// A kernel that NVRTC has compiled for the current GPU. It stays loaded, and copies are cheap. Only the code
/// generators use it directly, since they write both the parameters and the arguments; all else uses a Function.
class CompiledKernel {
 public:
  CompiledKernel() = default;
  /// `name` is a C++ expression for a __global__ function of `source`, which may include any "reel/.../*.kernel.h" or
  /// "*.cuh". Compiled code is cached in memory and on disk. Without a GPU the source is compiled but not loaded.
  CompiledKernel(const std::string& name, const std::string& source);

  /// `arguments` points to each of the kernel's arguments.
  void launch(const Grid& grid, cudaStream_t stream, void** arguments) const;
  /// The same launch, as a node of a CUDA graph.
  [[nodiscard]] cudaKernelNodeParams graph_node(const Grid& grid, void** arguments) const;

 private:
  class Code;

  Code* code_ = nullptr;
};

/// Asked for at run time, so that the library loads on a machine without a driver.
void* driver_function(const char* name);

/// The C++ type of a dtype's elements as kernel source spells it, within namespace reel::detail.
constexpr const char* type_name(DType dtype) { return info_of(dtype).cpp_type; }

}  // namespace reel::detail::cuda
