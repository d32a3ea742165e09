#pragma once

#include <cstdint>

namespace reel::detail::cpu {

/// About this many simple operations are worth waking another thread for.
inline constexpr int64_t min_work_per_thread = 32768;

void run_in_parallel(int64_t count, int64_t cost, void (*body)(const void*, int64_t, int64_t), const void* context);

/// Calls `body(begin, end)` on disjoint ranges that cover [0, count), at most one for each thread. `cost` is the rough
/// number of operations per item. An exception reaches the caller, and nested calls stay on their thread.
template <class Body>
void parallel_for(int64_t count, int64_t cost, const Body& body) {
  if (count <= 0) return;
  if (count == 1 || static_cast<double>(count) * static_cast<double>(cost) < 2 * min_work_per_thread) {
    body(int64_t{0}, count);
    return;
  }
  run_in_parallel(
      count, cost,
      [](const void* context, int64_t begin, int64_t end) { (*static_cast<const Body*>(context))(begin, end); }, &body);
}

}  // namespace reel::detail::cpu

/// Compiles a function a second time for AVX2, and picks at load time. Put it on functions that hold hot loops.
#if defined(__x86_64__) && !defined(__clang__) && defined(__OPTIMIZE__) && !defined(__SANITIZE_THREAD__)
#define REEL_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define REEL_VECTORIZED
#endif
