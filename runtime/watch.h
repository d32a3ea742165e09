#pragma once

#include <memory>

#include "reel/runtime/primitive.h"

// The host state that decides what a step launches. Whoever reads such state says so here, which lets capture() know
// when a recording still holds.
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

/// Is told of this thread's reads and writes of guarded state while it is the current one.
class Watcher {
 public:
  virtual ~Watcher() = default;

  /// The step depends on the present value of `source`, or only on whether that is zero. Reading must not advance it.
  virtual void on_value(ValueSource& source, bool only_if_zero) = 0;
  virtual void on_switch(Switch& flag, bool is_write) = 0;
  /// The step depends on whether `tensor` requires a gradient.
  virtual void on_history(TensorImpl& tensor) = 0;
  /// The gradient in `leaf`, a Leaf of the tape, is about to be read or replaced.
  virtual void on_gradient(RefCounted& leaf, bool is_write) = 0;
  /// The storage keeps the result for as long as it lives.
  virtual std::shared_ptr<void> on_birth(Storage& storage) = 0;
};

extern constinit thread_local Watcher* current_watcher;

/// Changes the current watcher while it lives.
class WatcherScope {
 public:
  explicit WatcherScope(Watcher* watcher) : previous_(std::exchange(current_watcher, watcher)) {}
  ~WatcherScope() { current_watcher = previous_; }
  WatcherScope(const WatcherScope&) = delete;
  WatcherScope& operator=(const WatcherScope&) = delete;

 private:
  Watcher* previous_;
};

/// Says that the caller depends on the present value of `source`, or only on whether that is zero.
inline void depend_on(ValueSource& source, bool only_if_zero = false) {
  if (current_watcher != nullptr) current_watcher->on_value(source, only_if_zero);
}

/// Ends all recordings, after a change that no guard covers, such as moving a module.
void invalidate_recordings();
uint64_t recordings_epoch();

/// Whether this thread has an Observer.
bool is_observed();

}  // namespace reel::detail
