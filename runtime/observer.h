#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "reel/runtime/launch.h"

namespace reel::detail {

class Switch;

/// Is told what this thread does, for as long as it exists. The profiler, checkpointing, capture and the tests' checks
/// are observers.
class Observer {
 public:
  Observer() : outer_(std::exchange(innermost, this)) {}
  virtual ~Observer();
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  // These two reach the innermost observer. A call of proceed() or draw() from there reaches the next one.
  virtual void on_launch(const Launch& call) { proceed(call); }
  virtual RandomDraw on_draw(const std::optional<Generator>& generator) { return draw(generator); }

  // The others reach every observer.
  /// The host is about to wait for results, or to touch memory that no launch declares.
  virtual void on_host_effect(std::string_view /*what*/, std::string_view /*remedy*/) {}
  /// The host changes state in a way that only running the same code again could repeat.
  virtual void on_host_write(std::string_view /*what*/) {}
  /// The host is about to use the address of the storage.
  virtual void on_host_access(Storage& /*storage*/, bool /*is_write*/) {}
  /// What follows depends on the present value of the source, or only on whether that is zero.
  virtual void on_value(ValueSource& /*source*/, bool /*only_if_zero*/) {}
  virtual void on_switch(Switch& /*flag*/, bool /*is_write*/) {}
  /// What follows depends on whether the tensor requires a gradient.
  virtual void on_history(TensorImpl& /*tensor*/) {}
  /// The gradient in a Leaf of the tape is about to be read or replaced.
  virtual void on_gradient(RefCounted& /*leaf*/, bool /*is_write*/) {}
  /// A storage is about to get its memory, unless an observer gives it a deferral.
  virtual void on_allocation(Storage& /*storage*/) {}
  /// from_blob has made a storage.
  virtual void on_borrowing(Storage& /*storage*/) {}
  /// A call of a captured step has not run a fused program, or a frozen one has run its code.
  virtual void on_slow_call(std::string_view /*reason*/) {}
  /// Whether a launch that has not run yet writes to the storage.
  [[nodiscard]] virtual bool defers_write_to(const Storage& /*storage*/) const { return false; }
  /// Whether it records a step for capture().
  [[nodiscard]] virtual bool is_recording() const { return false; }

  [[nodiscard]] Observer* outer() const { return outer_; }

  static constinit thread_local Observer* innermost;

 protected:
  /// Passes the launch to the next observer, or runs it if there is none.
  static void proceed(const Launch& call) { launch(call); }

 private:
  Observer* outer_;
};

/// Hides this thread's observers while it lives, except `seen` and those outside it.
class ObserverScope {
 public:
  explicit ObserverScope(Observer* seen) : previous_(std::exchange(Observer::innermost, seen)) {}
  ~ObserverScope() { Observer::innermost = previous_; }
  ObserverScope(const ObserverScope&) = delete;
  ObserverScope& operator=(const ObserverScope&) = delete;

 private:
  Observer* previous_;
};

/// Calls `event` on each of this thread's observers.
template <class... Parameters, class... Arguments>
void notify(void (Observer::*event)(Parameters...), Arguments&&... arguments) {
  for (Observer* each = Observer::innermost; each != nullptr; each = each->outer()) (each->*event)(arguments...);
}

/// The op whose backward function this thread is running, or an empty string.
extern constinit thread_local std::string_view op_in_backward;

/// Sets op_in_backward while it lives.
class BackwardOpScope {
 public:
  explicit BackwardOpScope(std::string_view op) : previous_(std::exchange(op_in_backward, op)) {}
  ~BackwardOpScope() { op_in_backward = previous_; }
  BackwardOpScope(const BackwardOpScope&) = delete;
  BackwardOpScope& operator=(const BackwardOpScope&) = delete;

 private:
  std::string_view previous_;
};

inline bool is_observed() { return Observer::innermost != nullptr; }
/// Whether this thread is inside a step that capture() records.
bool is_recording();

/// Whether the storage does not hold its values yet, because a captured step has deferred a write to it.
bool is_pending(const Storage& storage);

/// Reports what a captured step cannot do: read a tensor on the host, make a shape that depends on data, or take a
/// batch from a loader. `what` names the call.
inline void note_host_effect(std::string_view what, std::string_view remedy) {
  notify(&Observer::on_host_effect, what, remedy);
}

/// Reports what keeps a step from being frozen, such as seeding. `what` completes "the step ...".
inline void note_host_write(std::string_view what) { notify(&Observer::on_host_write, what); }

}  // namespace reel::detail
