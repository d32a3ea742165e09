#include "reel/capture/mirror.h"

#include <map>
#include <mutex>
#include <tuple>

#include "reel/runtime/allocate.h"

namespace reel::detail::capture {

std::shared_ptr<Mirror> Mirror::of(Storage& weight, int64_t byte_offset, int64_t count, DType dtype) {
  static std::mutex mutex;
  static auto& all = *new std::map<std::tuple<const Watch*, int64_t, int64_t, DType>, std::weak_ptr<Mirror>>;
  static size_t next_cleanup = 1024;
  const std::scoped_lock lock(mutex);
  if (all.size() >= next_cleanup) {
    std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
    next_cleanup = 1024 + 2 * all.size();
  }
  std::weak_ptr<Mirror>& known = all[{&weight.watch(), byte_offset, count, dtype}];
  std::shared_ptr<Mirror> found = known.lock();
  if (found) return found;
  known = found = std::make_shared<Mirror>(
      Mirror{&weight.watch(), byte_offset, allocate_storage(weight.device, count * element_size(dtype))});
  return found;
}

}  // namespace reel::detail::capture
