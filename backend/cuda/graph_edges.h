#pragma once

#include <set>

#include "reel/backend/cuda/runtime.h"

namespace reel::detail::cuda {

/// While it lives, notes the kernels that this thread captures and that await their predecessors themselves.
class DependentLaunches {
 public:
  DependentLaunches() { current_ = this; }
  ~DependentLaunches() { current_ = nullptr; }
  DependentLaunches(const DependentLaunches&) = delete;
  DependentLaunches& operator=(const DependentLaunches&) = delete;

  /// Such a kernel has just been launched on `stream`.
  static void note(cudaStream_t stream);

  /// Makes the edges from other kernels to those programmatic.
  void loosen_edges(cudaGraph_t graph) const;

 private:
  static inline thread_local DependentLaunches* current_ = nullptr;
  std::set<cudaGraphNode_t> nodes_;
};

}  // namespace reel::detail::cuda
