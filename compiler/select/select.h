#pragma once

#include "reel/compiler/ir/node.h"

namespace reel::detail {

/// The best plan for a lowered node: the fastest kernel of the first tier that has one, or the core and its stores in
/// turn. Null if nothing runs the core.
PlanPtr select_plan(const Node& node);

/// While it lives, this thread's new plans come from the kernel of that name wherever it serves, with no timing. It is
/// for tests.
class PreferredKernel {
 public:
  explicit PreferredKernel(std::string_view kernel) : name(kernel) { current = this; }
  ~PreferredKernel() { current = nullptr; }
  PreferredKernel(const PreferredKernel&) = delete;
  PreferredKernel& operator=(const PreferredKernel&) = delete;

  static inline thread_local const PreferredKernel* current = nullptr;
  std::string_view name;
  mutable int choices = 0;
};

}  // namespace reel::detail
