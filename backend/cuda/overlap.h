#pragma once

#include <map>
#include <span>

#include "reel/backend/cuda/nvrtc.h"
#include "reel/backend/cuda/runtime.h"

namespace reel::detail::cuda {

/// Dependent launch in a graph, on Hopper and later. A kernel that calls await_earlier_kernels() before it touches
/// memory may start while those that it depends on still run, and read its constants meanwhile. While this lives, it
/// notes such kernels as this thread's stream capture takes them in.
class LaunchOverlap {
 public:
  LaunchOverlap() { current_ = this; }
  ~LaunchOverlap() { current_ = nullptr; }
  LaunchOverlap(const LaunchOverlap&) = delete;
  LaunchOverlap& operator=(const LaunchOverlap&) = delete;

  /// Names the operands of the next plan that nothing in the graph writes.
  void set_constants(std::span<const void* const> addresses) { constants_ = addresses; }
  /// Whether a kernel may read that operand even before it waits.
  static bool may_read_early(const void* address);

  /// Call it right after launching a kernel that waits by itself.
  static void note_launch(cudaStream_t stream, const Grid& grid);
  static void note_node(cudaGraphNode_t kernel, const Grid& grid);
  /// Loosens the edges from other kernels to those, if any reads early or all `are_brief`. Else it does that only for
  /// the small ones, since blocks that wait take room from those that work.
  void apply_to(cudaGraph_t graph, bool are_brief) const;

 private:
  static inline thread_local LaunchOverlap* current_ = nullptr;
  std::span<const void* const> constants_;
  std::map<cudaGraphNode_t, bool> is_small_;  ///< for each kernel that waits by itself
  bool has_early_reads_ = false;
};

/// The nodes that the next launch on a capturing stream would follow. `name` is for errors.
std::span<const cudaGraphNode_t> capture_tail(cudaStream_t stream, const char* name);

}  // namespace reel::detail::cuda
