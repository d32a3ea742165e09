#include "reel/tensor/system.h"

#include "reel/runtime/backend.h"
#include "reel/runtime/slow_paths.h"
#include "reel/tensor/settings.h"

namespace reel {

std::string version() { return REEL_VERSION; }

gpu::Properties gpu::properties(int index) {
  detail::check_available(Device::cuda(index));
  return detail::gpu_backend->properties(Device::cuda(index));
}

std::string system_report() {
  const std::string libraries =
      detail::gpu_backend != nullptr ? detail::gpu_backend->library_versions() : "built without CUDA";
  std::string report = fmt::format("reel {}, {}\ncpu: {} threads\n", version(), libraries, get_num_threads());
  for (int index = 0; index < gpu::device_count(); ++index) {
    const gpu::Properties card = gpu::properties(index);
    report +=
        fmt::format("cuda:{}: {}, compute capability {}.{}, {} multiprocessors, {} of {} MiB free\n", index, card.name,
                    card.major, card.minor, card.multiprocessors, card.free_bytes >> 20, card.total_bytes >> 20);
  }
  return report + detail::slow_path_report();
}

}  // namespace reel
