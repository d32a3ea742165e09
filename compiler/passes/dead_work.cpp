#include <algorithm>

#include "reel/compiler/passes/passes.h"

namespace reel::detail {

void drop_dead_work(Program& program) {
  std::vector<bool> is_needed = program.visible();
  const auto is_wanted = [&](const Use& use) { return use.writes() && is_needed[use.buffer]; };
  for (size_t i = program.nodes.size(); i-- > 0;) {
    Node& node = program.nodes[i];
    if (!node.effects().any() && !node.is<ReadScalar>() && std::ranges::none_of(node.uses(), is_wanted)) {
      node = {};
      continue;
    }
    if (node.is<Map>())
      node.map.drop_outputs([&](size_t output) { return !is_needed[node.map.outputs[output].buffer]; });
    for (const Use& use : node.uses()) {
      if (use.reads()) is_needed[use.buffer] = true;
    }
  }
  program.close_gaps();
}

}  // namespace reel::detail
