#include <cublasLt.h>
#include <nvtx3/nvToolsExt.h>

#include "reel/backend/cuda/cudnn.h"
#include "reel/backend/cuda/function.h"
#include "reel/runtime/measure.h"

namespace reel::detail::cuda {
namespace {

cudaEvent_t event_of(const Mark& mark) { return static_cast<cudaEvent_t>(mark.get()); }

}  // namespace

Mark mark(Device device) {
  activate(device);
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "cudaEventCreate");
  Mark made(event, cudaEventDestroy);
  check(cudaEventRecord(event, compute_stream()), "cudaEventRecord");
  return made;
}

double milliseconds_between(const Mark& start, const Mark& end) {
  float elapsed = 0;
  check(cudaEventSynchronize(event_of(end)), "cudaEventSynchronize");
  check(cudaEventElapsedTime(&elapsed, event_of(start), event_of(end)), "cudaEventElapsedTime");
  return elapsed;
}

bool has_passed(const Mark& mark) { return cudaEventQuery(event_of(mark)) == cudaSuccess; }

void stall(Device device, int64_t microseconds) {
  activate(device);
  const Kernel kernel("reel_stall", R"(extern "C" __global__ void reel_stall(long cycles) {
  for (const long start = clock64(); clock64() - start < cycles;) {}
})");
  constexpr int64_t cycles_per_microsecond = 1800;
  kernel.launch({1, 1}, compute_stream(), microseconds * cycles_per_microsecond);
}

void push_range(const char* name) { nvtxRangePushA(name); }
void pop_range() { nvtxRangePop(); }

gpu::Properties describe_device(Device device) {
  activate(device);
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  const Properties& card = properties();
  return {card.name,
          card.architecture / 10,
          card.architecture % 10,
          card.multiprocessors,
          static_cast<int64_t>(total),
          static_cast<int64_t>(free)};
}

std::string library_versions() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  const auto dotted = [](size_t number) {
    return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
  };
  std::string versions = fmt::format("CUDA {}.{}, cuBLAS {}", CUDART_VERSION / 1000, CUDART_VERSION / 10 % 100,
                                     dotted(cublasLtGetVersion()));
  if (!gpu::is_available()) return versions + ", no GPU";
  activate(Device::cuda());
  cudnn();  // It checks the installation, without which asking for the version could abort.
  return versions + fmt::format(", cuDNN {}, a driver for CUDA {}.{}", dotted(cudnnGetVersion()), driver / 1000,
                                driver / 10 % 100);
}

}  // namespace reel::detail::cuda
