#pragma once

#include <memory>

#include "reel/runtime/observer.h"

// The host state that decides what a step launches. Code that reads such state reports it here, so that capture() can
// tell whether a frozen step is still valid.
namespace reel::detail {

/// A guarded flag, such as a module's train mode. A replay repeats the writes to it.
class Switch final : public ValueSource {
 public:
  explicit Switch(bool is_on) : is_on_(is_on) {}

  [[nodiscard]] bool get();
  void set(bool is_on);
  int64_t next() override { return is_on_ ? 1 : 0; }

 private:
  bool is_on_;
};

/// Says that the caller depends on the present value of `source`, or only on whether that is zero.
inline void depend_on(ValueSource& source, bool only_if_zero = false) {
  notify(&Observer::on_value, source, only_if_zero);
}

/// Makes all frozen steps run their code again, after a change that no guard covers, such as editing a module.
void invalidate_recordings();
uint64_t recordings_epoch();

/// The deferral of a storage that a captured step made, but failed before computing. Any use of it is an error.
Deferral* never_computed();

}  // namespace reel::detail
