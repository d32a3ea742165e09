#pragma once

#include "reel/compiler/ir/program.h"

namespace reel::detail {

/// Runs all passes. Without `fuses` it only drops dead work, which leaves every result as it was, bit for bit.
void optimize(Program& program, bool fuses);

/// From now on, verifies each program after each pass. The tests turn that on.
void verify_after_each_pass();
void verify_if_asked(const Program& program, const char* after);

}  // namespace reel::detail
