#include "reel/capture/precompile.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "reel/backend/cpu/parallel.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/tuner.h"

namespace reel::detail::capture {
namespace {

/// Each thread takes the next item once it is free.
template <class Item, class Work>
void deal_out(const std::vector<Item>& items, const Work& work) {
  std::atomic<size_t> next = 0;
  cpu::parallel_for(std::ssize(items), cpu::min_work_per_thread, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (size_t i = next++; i < items.size(); i = next++) {
      try {
        work(items[i]);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the launch will meet it again, in its turn
      }
    }
  });
}

}  // namespace

void Precompiler::has_planned(size_t launch) {
  constexpr std::chrono::milliseconds least_to_compile(20);
  const Clock::time_point before = std::exchange(last_, Clock::now());
  if (last_ - before >= least_to_compile) compile_from(launch + 1);
}

void Precompiler::compile_from(size_t first) {
  std::vector<Job> jobs;
  for (size_t i = first; i < count_; ++i) {
    if (const Job job = job_at_(i); job.device.is_cuda()) jobs.push_back(job);
  }
  count_ = 0;

  using Compilation = CompilingAhead::Compilation;
  std::vector<Compilation> compilations;
  std::mutex mutex;
  deal_out(jobs, [&](const Job& job) {
    CompilingAhead ahead;  // NOLINT(misc-const-correctness): kernels list themselves in it
    (void)gpu_backend->prepare(*job.primitive, job.uses, job.device);
    const std::scoped_lock lock(mutex);
    std::ranges::move(ahead.listed, std::back_inserter(compilations));
  });
  // The longest go first, so that none is left to run alone at the end.
  std::ranges::stable_sort(compilations, std::greater(), &Compilation::source_bytes);
  deal_out(compilations, [](const Compilation& compilation) { compilation.run(); });
}

}  // namespace reel::detail::capture
