#include "reel/tensor/system.h"

#include "reel/runtime/backend.h"
#include "reel/runtime/measure.h"
#include "reel/tensor/settings.h"

namespace reel {

std::string version() { return REEL_VERSION; }

gpu::Properties gpu::properties(int index) {
  detail::check_available(Device::cuda(index));
  if constexpr (detail::with_cuda) return detail::cuda::describe_device(Device::cuda(index));
  return {};
}

std::string system_report() {
  std::string libraries = "built without CUDA";
  if constexpr (detail::with_cuda) libraries = detail::cuda::library_versions();
  std::string report = fmt::format("reel {}, {}\ncpu: {} threads\n", version(), libraries, get_num_threads());
  for (int index = 0; index < gpu::device_count(); ++index) {
    const gpu::Properties card = gpu::properties(index);
    report +=
        fmt::format("cuda:{}: {}, compute capability {}.{}, {} multiprocessors, {} of {} MiB free\n", index, card.name,
                    card.major, card.minor, card.multiprocessors, card.free_bytes >> 20, card.total_bytes >> 20);
  }
  return report;
}

}  // namespace reel
