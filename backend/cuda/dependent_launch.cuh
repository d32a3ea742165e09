#pragma once

// In a CUDA graph on Hopper or later, a kernel that calls await_predecessors() first may be started while the kernels
// before it still run, which hides the time that a launch takes. Grid::awaits_predecessors says that it does.
namespace reel::detail {

/// Before it, a kernel must not touch global memory other than to prefetch it.
inline void await_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernels start, once all blocks of this one have called it or ended.
inline void release_successors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace reel::detail
