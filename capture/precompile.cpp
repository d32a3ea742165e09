#include "reel/capture/precompile.h"

#include <atomic>

#include "reel/backend/cpu/parallel.h"
#include "reel/runtime/backend.h"

namespace reel::detail::capture {

void Precompiler::has_planned(size_t launch) {
  constexpr std::chrono::milliseconds least_to_compile(20);
  const Clock::time_point before = std::exchange(last_, Clock::now());
  if (last_ - before < least_to_compile) return;

  std::vector<Map> maps;
  for (size_t i = launch + 1; i < count_; ++i) {
    if (const std::optional<Map> map = map_at_(i); map && map->device.is_cuda()) maps.push_back(*map);
  }
  count_ = 0;
  // This only fills the cache of compiled kernels: the plans are dropped.
  std::atomic<size_t> next = 0;
  cpu::parallel_for(std::ssize(maps), cpu::min_work_per_thread, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (size_t i = next++; i < maps.size(); i = next++)
      (void)gpu_backend->prepare(*maps[i].primitive, maps[i].uses, maps[i].device);
  });
}

}  // namespace reel::detail::capture
