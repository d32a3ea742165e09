#include "reel/ops/custom/stream.h"

#include "reel/runtime/observer.h"

#if REEL_WITH_CUDA
#include "reel/backend/cuda/runtime.h"
#endif

namespace reel::gpu {
namespace {

/// Makes `device` current, and returns reel's stream there.
Stream own_stream(const char* op, Device device) {
  if (!device.is_cuda()) detail::fail(op, "only a GPU has a stream, but the device is {}", device);
  detail::note_host_effect(op, "a replay cannot see work on a stream; launch it with launch_custom");
#if REEL_WITH_CUDA
  detail::cuda::activate(device);
  return detail::cuda::compute_stream();
#else
  detail::fail(op, "this build of reel has no CUDA; configure it with -DREEL_CUDA=ON");
#endif
}

void order([[maybe_unused]] Stream first, [[maybe_unused]] Stream then) {
#if REEL_WITH_CUDA
  using detail::cuda::check;
  if (first == then) return;
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owner(event, cudaEventDestroy);
  check(cudaEventRecord(event, first), "cudaEventRecord");
  check(cudaStreamWaitEvent(then, event), "cudaStreamWaitEvent");
#endif
}

}  // namespace

Stream stream(Device device) { return own_stream("gpu::stream", device); }
void make_stream_wait(Stream other, Device device) { order(own_stream("gpu::make_stream_wait", device), other); }
void wait_for_stream(Stream other, Device device) { order(other, own_stream("gpu::wait_for_stream", device)); }

}  // namespace reel::gpu
