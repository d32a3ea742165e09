#include "reel/backend/cuda/runtime.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/measure.h"

namespace reel::detail::cuda {
namespace {

/// A copy from pageable memory returns once the bytes are staged. One from pinned memory reads them later.
bool is_pinned(const void* host) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, host), "cudaPointerGetAttributes");
  return attributes.type != cudaMemoryTypeUnregistered;
}

}  // namespace

PlanPtr prepare_transfer(Operands operands) {
  const Device from = operands[0].device();
  const Device to = operands[1].device();
  const int64_t bytes = operands[0].shape().numel() * element_size(operands[0].dtype());
  return make_plan("cuda", 0, [=](const Run& run) {
    ++(from.is_cpu() ? transfer_counters.to_gpu
       : to.is_cpu() ? transfer_counters.to_cpu
                     : transfer_counters.between_gpus);
    if (from.is_cuda() && to.is_cuda()) {
      wait(from);
      activate(to);
    }
    check(cudaMemcpyAsync(run.data[1], run.data[0], bytes, cudaMemcpyDefault, stream_of(run)),
          "copying between devices");
    if (from.is_cuda() || is_pinned(run.data[0])) wait(to.is_cuda() ? to : from);
  });
}

}  // namespace reel::detail::cuda
