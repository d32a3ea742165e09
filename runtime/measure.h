#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "reel/tensor/device.h"
#include "reel/tensor/system.h"

// What the profiler and the system report need of the rest of the library.
namespace reel::detail {

struct TransferCounters {
  std::atomic<int64_t> to_gpu = 0;
  std::atomic<int64_t> to_cpu = 0;
  std::atomic<int64_t> between_gpus = 0;
  std::atomic<int64_t> waits = 0;
};
extern TransferCounters transfer_counters;

/// The op whose backward function this thread is running, or an empty string.
extern constinit thread_local std::string_view op_in_backward;

/// Call these under `if constexpr (with_cuda)`.
namespace cuda {

/// A point in a GPU's compute stream.
using Mark = std::shared_ptr<void>;
Mark mark(Device device);
/// Waits for `end`.
double milliseconds_between(const Mark& start, const Mark& end);
/// Keeps the GPU busy for about that long, so that the host can queue work ahead of it.
void stall(Device device, int64_t microseconds);
bool has_passed(const Mark& mark);

void push_range(const char* name);
void pop_range();

gpu::Properties describe_device(Device device);
std::string library_versions();

}  // namespace cuda
}  // namespace reel::detail
