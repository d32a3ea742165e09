#pragma once

#include "reel/compiler/ir/program.h"

namespace reel::detail {

/// Lets an optimizer's step also apply the rule that has just changed its gradients, such as clipping. That spares a
/// pass over them. They are still written back.
void clip_in_steps(Program& program);

}  // namespace reel::detail
