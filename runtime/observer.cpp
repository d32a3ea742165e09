#include "reel/runtime/observer.h"

namespace reel::detail {

constinit thread_local Observer* Observer::innermost = nullptr;
constinit thread_local std::string_view op_in_backward;

// Observers need not end in the reverse order of their start: a user may replace one Profiler with another.
Observer::~Observer() {
  Observer** link = &innermost;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
}

bool is_recording() {
  const Observer* observer = Observer::innermost;
  while (observer != nullptr && !observer->is_recording()) observer = observer->outer();
  return observer != nullptr;
}

bool is_pending(const Storage& storage) {
  const Observer* observer = Observer::innermost;
  while (observer != nullptr && !observer->defers_write_to(storage)) observer = observer->outer();
  return observer != nullptr;
}

}  // namespace reel::detail
