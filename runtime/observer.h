#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// One call of launch().
struct Launch {
  const Primitive& primitive;
  Operands operands;
  std::span<const HostValue> values;
  Device device;
};

/// The plan for `launch`, from this thread's bounded cache.
const std::shared_ptr<const Plan>& plan_for(const Launch& launch);
/// Runs it, unseen by observers.
void execute(const Launch& launch);

/// Sees every launch of this thread while it lives. Timers, checks and recorders are observers.
class Observer {
 public:
  Observer();
  virtual ~Observer();
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  /// Must call proceed() to have the work done. Launches made meanwhile are seen by the outer observers only.
  virtual void on_launch(const Launch& launch) = 0;
  /// Called before something that a replay could not repeat. Passes it on to the outer observer by default.
  virtual void on_host_effect(std::string_view what, std::string_view remedy);

 protected:
  static void proceed(const Launch& launch);

 private:
  friend void dispatch(const Launch& launch);
  Observer* outer_;
};

/// Passes `launch` through this thread's observers, and runs it.
void dispatch(const Launch& launch);

/// Announces what a replay could not repeat: a host read, a shape that depends on data, seeding, or stepping a
/// schedule or a loader. `what` names the call.
void note_host_effect(std::string_view what, std::string_view remedy);

}  // namespace reel::detail
