#include "reel/compiler/passes/rewrite.h"

#include <algorithm>
#include <set>

#include "reel/compiler/ir/size_rules.h"

namespace reel::detail {
namespace {

Layout bytes_of(const Layout& dense) { return bytes_layout(dense.shape.numel() * element_size(dense.dtype)); }

/// A run of dimensions through which a port steps evenly.
struct Axis {
  int64_t size;
  size_t innermost_dim;
  int64_t reach = 0;  ///< the largest coordinate that the other space gets to
};

/// Outermost first, by the strides of `own`.
SmallVector<Axis, 6> axes_of(const Layout& port, const Layout& own) {
  Dims dims;
  for (size_t d = 0; d < own.shape.size(); ++d) {
    if (own.shape[d] > 1) dims.push_back(static_cast<int64_t>(d));
  }
  std::sort(dims.begin(), dims.end(), [&](int64_t a, int64_t b) { return own.strides[a] < own.strides[b]; });
  SmallVector<Axis, 6> axes;
  for (const size_t d : dims) {
    if (axes.empty() || port.strides[d] != port.strides[axes.back().innermost_dim] * axes.back().size)
      axes.push_back({1, d});
    axes.back().size *= own.shape[d];
  }
  std::reverse(axes.begin(), axes.end());
  return axes;
}

/// `port` lies over the same space as `own`. The result lies over that of `seen`, which views the memory of `own`.
std::optional<Layout> moved_layout(const Layout& port, const Layout& own, const Layout& seen) {
  if (!is_dense(own) || seen.offset < own.offset) return {};
  SmallVector<Axis, 6> axes = axes_of(port, own);

  // Each step in the other space, and its start, must be steps along these axes that never carry into the next.
  Layout moved{seen.shape, Strides(seen.shape.size(), 0), port.offset, port.dtype};
  int64_t start = seen.offset - own.offset;
  for (Axis& axis : axes) {
    const int64_t unit = own.strides[axis.innermost_dim];
    axis.reach = start / unit;
    start %= unit;
    moved.offset += axis.reach * port.strides[axis.innermost_dim];
  }
  for (size_t d = 0; d < seen.shape.size(); ++d) {
    if (seen.strides[d] == 0) continue;
    Axis* const axis = std::find_if(
        axes.begin(), axes.end(), [&](const Axis& each) { return own.strides[each.innermost_dim] <= seen.strides[d]; });
    if (axis == axes.end() || seen.strides[d] % own.strides[axis->innermost_dim] != 0) return {};
    const int64_t step = seen.strides[d] / own.strides[axis->innermost_dim];
    axis->reach += step * (seen.shape[d] - 1);
    moved.strides[d] = step * port.strides[axis->innermost_dim];
  }
  if (start != 0 || std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.reach >= axis.size; }))
    return {};
  return moved;
}

bool share_nothing(const Layout& a, const Layout& b) { return !may_share_elements(a, b); }

}  // namespace

bool is_fusable(const Node& node) {
  // A reduction over no dimension would wrongly reduce over the rows of any map that it was fused with.
  return node.is<Map>() && node.map.shape.numel() > 0 && (node.map.has_rows() || !node.map.graph.has_reduction());
}

bool pairs_whole_buffers(const Program& program, const Node& node) {
  const Region& map = node.map;
  if (!is_fusable(node) || map.has_rows() || map.outputs.size() != 1) return false;
  const Port& output = map.outputs[0];
  const auto is_paired = [&](const Port& input) {
    return input.kind == Port::Kind::number || (input.is_memory() && input.buffer != output.buffer &&
                                                input.strides == output.strides && program.covers(map, input));
  };
  return std::ranges::all_of(map.inputs, is_paired) && program.covers(map, output);
}

bool are_apart(const Use& a, const Use& b) {
  return a.dtype() == b.dtype() && derive<share_nothing>(a.layout, b.layout);
}

void open_gaps(Program& program, size_t count, bool (*is_chosen)(const Node&)) {
  std::vector<Node>& nodes = program.nodes;
  for (Node& node : std::exchange(nodes, {})) {
    const size_t gaps = is_chosen(node) ? count : 0;
    nodes.resize(nodes.size() + gaps);
    nodes.push_back(std::move(node));
    nodes.resize(nodes.size() + gaps);
  }
}

int add_buffer_for(Program& program, const Layout& dense, Device device) {
  return program.add_buffer({.device = device, .bytes = derive<bytes_of>(dense).shape[0]});
}

int add_twin_of(Program& program, int buffer) {
  return program.add_buffer({.device = program.buffers[buffer].device, .bytes = program.buffers[buffer].bytes});
}

Region with_read(const Region& region, TermId term, const Port& port) {
  Region changed = region;
  changed.graph = {};
  const std::vector<TermId> ids = changed.graph.splice(
      region.graph, [&](TermId id, const Term& /*original*/) { return id == term ? changed.read(port) : no_term; });
  for (const TermId output : region.graph.outputs) changed.graph.outputs.push_back(ids[output]);
  changed.prune();
  return changed;
}

std::optional<Region> moved_to(const Region& region, const Shape& space, const Port& own, const Port& seen) {
  if (own.dtype != seen.dtype) return {};
  const Layout own_layout = region.layout_of(own);
  const Layout seen_layout{space, seen.strides, seen.offset, seen.dtype};
  Region moved = region;
  moved.shape = space;
  for (std::vector<Port>* ports : {&moved.inputs, &moved.outputs}) {
    for (Port& port : *ports) {
      std::optional<Layout> layout = derive<moved_layout>(region.layout_of(port), own_layout, seen_layout);
      if (!layout || (port.kind == Port::Kind::position && layout->offset != 0)) return {};
      port.strides = std::move(layout->strides);
      port.offset = layout->offset;
    }
  }
  return moved;
}

std::optional<Region> recipe_for(const Region& region, size_t index, bool uses_all_outputs) {
  const std::vector<Port>& outputs = region.outputs;
  if (outputs[index].per_row) return {};
  Region recipe{.graph = {}, .inputs = {}, .outputs = {}, .shape = region.shape, .reduced = {}};
  const std::vector<TermId> ids = recipe.graph.splice(region.graph, [&](TermId id, const Term& term) {
    if (term.op == Op::input) return recipe.read(region.inputs[term.detail]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Port& output = outputs[i];
      const bool is_on_the_way =
          uses_all_outputs && id != region.graph.outputs[index] && !output.is_packed && !output.is_column_sum;
      if ((output.per_row || is_on_the_way) && region.graph.outputs[i] == id && output.dtype == term.type)
        return recipe.read(output);
    }
    return no_term;
  });
  recipe.write(outputs[index], ids[region.graph.outputs[index]]);
  recipe.prune();
  if (recipe.graph.has_reduction()) return {};
  return recipe;
}

TermId sole_test_of(const Graph& graph, size_t position) {
  enum class Source : uint8_t { constants, input, others };
  std::vector<Source> sources;
  std::set<TermId> needed;
  const auto need = [&](std::span<const TermId> ids) {
    std::ranges::copy_if(ids, std::inserter(needed, needed.end()),
                         [&](TermId id) { return sources[id] == Source::input; });
  };
  for (TermId id = 0; id < graph.size(); ++id) {
    const Term& term = graph[id];
    Source source = is_reduction(term.op) || term.op == Op::index_in_range ? Source::others : Source::constants;
    if (term.op == Op::input) source = term.detail == static_cast<int64_t>(position) ? Source::input : Source::others;
    for (const TermId operand : term.operands()) source = std::max(source, sources[operand]);
    // A term that is computed from the test also depends on no other input, but only the test itself is wanted.
    const auto is_test = [&](TermId operand) {
      return sources[operand] == Source::input && graph[operand].type == bool_;
    };
    if (term.type != bool_ && std::ranges::any_of(term.operands(), is_test)) source = Source::others;
    sources.push_back(source);
    if (source == Source::others) need(term.operands());
  }
  need(graph.outputs);
  return needed.size() == 1 && graph[*needed.begin()].type == bool_ ? *needed.begin() : no_term;
}

}  // namespace reel::detail
