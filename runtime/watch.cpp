#include "reel/runtime/watch.h"

namespace reel::detail {
namespace {
std::atomic<uint64_t> epoch = 0;
}

constinit thread_local Watcher* current_watcher = nullptr;

bool Switch::get() {
  if (current_watcher != nullptr) current_watcher->on_switch(*this, false);
  return is_on_;
}

void Switch::set(bool is_on) {
  if (current_watcher != nullptr) current_watcher->on_switch(*this, true);
  is_on_ = is_on;
}

void invalidate_recordings() { ++epoch; }
uint64_t recordings_epoch() { return epoch; }

}  // namespace reel::detail
