#include "reel/backend/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <fstream>

#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

namespace reel {
namespace {

/// The cores that a container's quota pays for, or 0 without a quota.
int64_t cgroup_cores() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? detail::ceil_div(quota, period) : 0;
}

// OpenMP's own setting is not used, since OpenBLAS changes it.
std::atomic<int>& thread_count() {
  static std::atomic<int> count = [] {
    const char* asked = std::getenv("OMP_NUM_THREADS");
    if (asked != nullptr && std::atoi(asked) > 0) return std::atoi(asked);
    const int64_t quota = cgroup_cores();
    return static_cast<int>(std::min<int64_t>(omp_get_num_procs(), quota > 0 ? quota : INT32_MAX));
  }();
  return count;
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1) detail::fail("set_num_threads", "the count must be at least 1, not {}", count);
  thread_count() = count;
}

int get_num_threads() { return thread_count(); }

void detail::cpu::run_in_parallel(int64_t count, int64_t cost, void (*body)(const void*, int64_t, int64_t),
                                  const void* context) {
  const double worthwhile = static_cast<double>(count) * static_cast<double>(cost) / min_work_per_thread;
  const auto threads = static_cast<int>(std::min({worthwhile, static_cast<double>(count), 1.0 * get_num_threads()}));
  if (threads <= 1 || omp_in_parallel() != 0) {
    body(context, 0, count);
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  {
    const int64_t team = omp_get_num_threads();
    const int64_t rank = omp_get_thread_num();
    const auto start_of = [&](int64_t member) { return count / team * member + std::min(member, count % team); };
    try {
      body(context, start_of(rank), start_of(rank + 1));
    } catch (...) {
#pragma omp critical(reel_parallel_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace reel
