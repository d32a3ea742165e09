#pragma once

namespace reel::detail {

/// Whether this thread is running a checkpointed function for the second time. An op that updates state, such as
/// running statistics, must then leave it alone.
bool is_recomputing();

/// Whether this thread is running a checkpointed function, for the first or the second time.
bool is_inside_checkpoint();

/// Makes is_recomputing() true while it lives.
class Recomputing {
 public:
  Recomputing();
  ~Recomputing();
  Recomputing(const Recomputing&) = delete;
  Recomputing& operator=(const Recomputing&) = delete;
};

}  // namespace reel::detail
