#pragma once

#include "reel/compiler/ir/node.h"

namespace reel::detail {

/// The best plan for a lowered node: the fastest kernel of the first tier that has one, or the core and its stores in
/// turn. Null if nothing runs the core.
PlanPtr select_plan(const Node& node);

}  // namespace reel::detail
