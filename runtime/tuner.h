#pragma once

#include <functional>
#include <string>
#include <vector>

#include "reel/runtime/plan.h"
#include "reel/runtime/primitive.h"

namespace reel::detail {

/// Plans that compute the same result. They are listed in the same order each time, likeliest first.
struct Candidates {
  /// Names the attributes other than sizes, and the version of a vendor's library. The tuner adds the layouts, switches
  /// and device.
  std::string problem;
  Uses operands;
  Device device;
  size_t count;
  /// Builds candidate number `i`, or returns null if it cannot serve.
  std::function<PlanPtr(size_t i)> build;
  /// Milliseconds that are taken off the time of the last candidate.
  double credit_of_last = 0;
  /// What identifies candidate number `i` at other sizes too. By default its number does.
  std::function<std::string(size_t i)> label{};
  /// A slow check of the chosen plan, whose verdict is cached like the choice. If it fails, none serves.
  std::function<bool(const Plan&)> is_sound{};
  /// For candidates whose results each repeat: they are timed in deterministic mode too, and whatever the budget.
  bool is_always_timed = false;
};

/// The fastest candidate; null if none serves. They are timed on scratch memory, once for each size class, and the
/// winner is cached in memory and on disk. On the CPU, in deterministic mode, and once the budget for timing is spent,
/// the first that builds is taken.
PlanPtr fastest_plan(const Candidates& candidates);

/// While it lives, this thread only lists the kernels that plans need, so that they can be compiled side by side. The
/// tuner then builds each candidate that it would have to time, times none, and remembers nothing. The plans must be
/// dropped.
class CompilingAhead {
 public:
  struct Compilation {
    size_t source_bytes;
    std::function<void()> run;
  };

  CompilingAhead() { current = this; }
  ~CompilingAhead() { current = nullptr; }
  CompilingAhead(const CompilingAhead&) = delete;
  CompilingAhead& operator=(const CompilingAhead&) = delete;

  static bool is_on() { return current != nullptr; }

  static inline thread_local CompilingAhead* current = nullptr;
  std::vector<Compilation> listed;  ///< A process lists each kernel once.
};

/// `name` and the primitive's attributes, which must hold no address, as a problem's name.
std::string problem_name(std::string_view name, const Primitive& primitive);

}  // namespace reel::detail
