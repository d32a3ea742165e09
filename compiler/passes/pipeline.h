#pragma once

#include "reel/compiler/ir/program.h"

namespace reel::detail {

/// Runs all passes. Without `fuses` it only drops dead work, which leaves every result as it was, bit for bit.
void optimize(Program& program, bool fuses);

/// An op family's algebra over its own primitives. A constant at namespace scope adds one. They run by rising
/// `order`: those below `after_fusion` on the maps as they were traced, those below `after_ordering` once the stores
/// are complete, and the others once the nodes have their final order.
struct RegisterRewrite {
  static constexpr int after_fusion = 100;
  static constexpr int after_ordering = 200;

  RegisterRewrite(int order, const char* name, void (*run)(Program&));
};

/// From now on, verifies each program after each pass. The tests turn that on.
void verify_after_each_pass();
void verify_if_asked(const Program& program, const char* after);

}  // namespace reel::detail
