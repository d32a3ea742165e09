#include "reel/runtime/guards.h"

namespace reel::detail {
namespace {
std::atomic<uint64_t> epoch = 0;
}

bool Switch::get() {
  notify(&Observer::on_switch, *this, false);
  return is_on_;
}

void Switch::set(bool is_on) {
  notify(&Observer::on_switch, *this, true);
  is_on_ = is_on;
}

void invalidate_recordings() { ++epoch; }
uint64_t recordings_epoch() { return epoch; }

Deferral* never_computed() {
  static constinit struct Lost final : Deferral {
    void forget(Storage& /*storage*/) override {}
  } lost;
  return &lost;
}

}  // namespace reel::detail
