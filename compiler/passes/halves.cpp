#include <algorithm>

#include "reel/compiler/ir/size_rules.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/compiler/passes/rewrite.h"

// Two maps that each fill half of a tensor from the same inputs, as a rotary embedding's `cat` does, become one with a
// new dimension of size 2. It computes both halves and picks one. Since it writes the whole tensor, it can then be
// fused.
namespace reel::detail {
namespace {

Layout with_pair(Layout layout, int64_t stride) {
  layout.shape.push_back(2);
  layout.strides.push_back(stride);
  return layout;
}

Layout repeated(const Layout& layout) { return with_pair(layout, 0); }

std::optional<Layout> side_by_side(const Layout& first, const Layout& second) {
  if (first.shape != second.shape || first.strides != second.strides || second.offset <= first.offset) return {};
  return with_pair(first, second.offset - first.offset);
}

bool is_plain(const Node& node) {
  return is_fusable(node) && !node.map.has_rows() && node.map.outputs.size() == 1 && !node.effects().any();
}

/// Else each element would load what only the other half needs.
bool read_alike(const Region& a, const Region& b) {
  const auto is_within = [](const Region& some, const Region& all) {
    return std::ranges::all_of(some.inputs,
                               [&](const Port& port) { return !port.is_memory() || all.reads(port.buffer); });
  };
  return std::ranges::any_of(a.inputs, &Port::is_memory) && is_within(a, b) && is_within(b, a);
}

std::optional<Region> paired(const Region& first, const Region& second) {
  const std::optional<Layout> whole =
      derive<side_by_side>(first.layout_of(first.outputs[0]), second.layout_of(second.outputs[0]));
  if (!whole || first.outputs[0].dtype != second.outputs[0].dtype) return {};
  Region both{.graph = {}, .inputs = {}, .outputs = {}, .shape = whole->shape, .reduced = {}};
  const auto value_of = [&](const Region& half) {
    const std::vector<TermId> ids = both.graph.splice(half.graph, [&](TermId /*id*/, const Term& term) {
      if (term.op != Op::input) return no_term;
      Port port = half.inputs[term.detail];
      port.strides = derive<repeated>(half.layout_of(port)).strides;
      return both.read(port);
    });
    return both.graph.add_rounded(ids[half.graph.outputs[0]], half.outputs[0].dtype);
  };
  const TermId of_first = value_of(first);
  const TermId of_second = value_of(second);
  const Layout which = with_pair(space_of(first.shape), 1);
  keep_strides(which);
  const TermId is_second =
      both.graph.add_rounded(both.read({.kind = Port::Kind::position, .strides = which.strides}), bool_);

  Port output = first.outputs[0];
  output.strides = whole->strides;
  both.write(output, both.graph.add({Op::where, {is_second, of_second, of_first}, 0, both.graph[of_first].type}));
  return both;
}

}  // namespace

void join_halves(Program& program) {
  Accesses accesses(program);
  bool has_joined = false;
  for (int buffer = 0; buffer < std::ssize(program.buffers); ++buffer) {
    if (accesses.writers(buffer).size() != 2) continue;
    const int p = *accesses.writers(buffer).begin();
    const int q = *accesses.writers(buffer).rbegin();
    const Node& earlier = program.nodes[p];
    const Node& later = program.nodes[q];
    if (!is_plain(earlier) || !is_plain(later) || !read_alike(earlier.map, later.map) ||
        any_between(accesses.readers(buffer), p - 1, q + 1) || !accesses.inputs_unchanged(earlier.map, p, q))
      continue;
    const bool is_in_order = earlier.map.outputs[0].offset < later.map.outputs[0].offset;
    std::optional<Region> both = is_in_order ? paired(earlier.map, later.map) : paired(later.map, earlier.map);
    if (!both || !program.covers(*both, both->outputs[0])) continue;

    Node joined = Node::of(std::move(*both), later.device, earlier.ops);
    joined.ops.insert(joined.ops.end(), later.ops.begin(), later.ops.end());
    joined.is_backward = later.is_backward;
    accesses.replace(p, {});
    accesses.replace(q, std::move(joined));
    has_joined = true;
  }
  program.close_gaps();
  if (has_joined) fuse_maps(program);
}

}  // namespace reel::detail
