#include "reel/tensor/impl.h"

namespace reel::detail {

Storage::~Storage() {
  if (deferral != nullptr) deferral->forget(*this);
  note_change();
  if (const Watch* const watch = watch_) watch->release();
}

Watch& Storage::watch() {
  Watch* present = watch_.load(std::memory_order_acquire);
  if (present != nullptr) return *present;
  const auto made = make_ref<Watch>();
  if (!watch_.compare_exchange_strong(present, made.get())) return *present;
  made->retain();
  return *made;
}

}  // namespace reel::detail
