#pragma once

#include "reel/compiler/ir/program.h"

namespace reel::detail {

/// Throws an Error that names `stage` and the first node that breaks a rule of the IR.
void verify(const Program& program, std::string_view stage);

}  // namespace reel::detail
