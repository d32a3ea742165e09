#include <algorithm>

#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/compiler/passes/rewrite.h"

// A tensor that is filled in parts, as by `cat`, and then only copied or cast, need not exist: each part can go
// straight to where the copy would take it.
namespace reel::detail {
namespace {

/// `part`, with its output taken through `copy`.
std::optional<Region> redirected(const Node& part, const Region& copy) {
  if (!is_fusable(part) || part.map.has_rows() || part.map.outputs.size() != 1) return {};
  const std::optional<Region> moved = moved_to(copy, part.map.shape, copy.inputs[0], part.map.outputs[0]);
  if (!moved) return {};
  Region region = part.map;
  // Without a needless rounding a copy stays one, which more kernels take as a store.
  if (moved->outputs[0].dtype != region.outputs[0].dtype) region.graph.outputs[0] = region.rounded_output(0);
  region.outputs[0] = moved->outputs[0];
  return region;
}

void redirect(const Program& program, Accesses& accesses, int c) {
  const Node& node = program.nodes[c];
  if (!is_fusable(node) || node.map.has_rows() || !node.map.is_copy()) return;
  const int whole = node.map.inputs[0].buffer;
  const int target = node.map.outputs[0].buffer;
  const NodeSet parts = accesses.writers(whole);
  if (parts.size() < 2 || *parts.rbegin() >= c || accesses.is_visible(whole) || accesses.readers(whole).size() != 1 ||
      program.buffers[target].kind != Buffer::Kind::temporary ||
      !accesses.is_untouched(target, *parts.begin() - 1, c) || !program.covers(node.map, node.map.inputs[0]))
    return;
  std::vector<Node> changed;
  for (const int p : parts) {
    std::optional<Region> region = redirected(program.nodes[p], node.map);
    if (!region) return;
    changed.emplace_back(program.nodes[p]).map = std::move(*region);
  }
  auto next = changed.begin();
  for (const int p : parts) accesses.replace(p, std::move(*next++));
  accesses.replace(c, {});
}

}  // namespace

void redirect_parts(Program& program) {
  Accesses accesses(program);
  for (int i = 0; i < std::ssize(program.nodes); ++i) redirect(program, accesses, i);
  program.close_gaps();
}

}  // namespace reel::detail
