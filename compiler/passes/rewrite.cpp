#include "reel/compiler/passes/rewrite.h"

#include <algorithm>

#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

/// A run of a region's dimensions through which all of its ports step evenly.
struct Axis {
  int64_t size;
  size_t innermost_dim;
  int64_t reach = 0;  ///< the largest coordinate that the other space gets to
};

}  // namespace

bool is_fusable(const Node& node) {
  // A reduction over no dimension would wrongly reduce over the rows of any map that it was fused with.
  return node.is<Map>() && node.map.shape.numel() > 0 && (node.map.has_rows() || !node.map.graph.has_reduction());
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
  const Shape& shape = region.shape;
  if (!is_dense({shape, own.strides}) || own.dtype != seen.dtype || seen.offset < own.offset) return {};
  Region moved = region;
  moved.shape = space;
  std::vector<Port*> ports;
  for (auto* list : {&moved.inputs, &moved.outputs}) {
    for (Port& port : *list) ports.push_back(&port);
  }

  std::vector<Axis> axes;
  Dims dims;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1) dims.push_back(static_cast<int64_t>(d));
  }
  std::sort(dims.begin(), dims.end(), [&](int64_t a, int64_t b) { return own.strides[a] < own.strides[b]; });
  for (const size_t d : dims) {
    const auto continues = [&](const Port* port) {
      return port->strides[d] == port->strides[axes.back().innermost_dim] * axes.back().size;
    };
    if (axes.empty() || !std::all_of(ports.begin(), ports.end(), continues)) axes.push_back({1, d});
    axes.back().size *= shape[d];
  }

  std::reverse(axes.begin(), axes.end());

  // Each step in the other space, and its start, must be steps along these axes that never carry into the next.
  std::vector<Strides> strides(ports.size(), Strides(space.size(), 0));
  int64_t start = seen.offset - own.offset;
  for (Axis& axis : axes) {
    const int64_t unit = own.strides[axis.innermost_dim];
    axis.reach = start / unit;
    start %= unit;
    for (Port* port : ports) {
      if (axis.reach > 0 && port->kind == Port::Kind::position) return {};
      port->offset += axis.reach * port->strides[axis.innermost_dim];
    }
  }
  for (size_t d = 0; d < space.size(); ++d) {
    if (seen.strides[d] == 0) continue;
    const auto axis = std::find_if(
        axes.begin(), axes.end(), [&](const Axis& each) { return own.strides[each.innermost_dim] <= seen.strides[d]; });
    if (axis == axes.end() || seen.strides[d] % own.strides[axis->innermost_dim] != 0) return {};
    const int64_t step = seen.strides[d] / own.strides[axis->innermost_dim];
    axis->reach += step * (space[d] - 1);
    for (size_t e = 0; e < ports.size(); ++e) strides[e][d] = step * ports[e]->strides[axis->innermost_dim];
  }
  if (start != 0 || std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.reach >= axis.size; }))
    return {};
  for (size_t e = 0; e < ports.size(); ++e) ports[e]->strides = strides[e];
  return moved;
}

std::optional<Region> recipe_for(const Region& region, size_t index) {
  const std::vector<Port>& outputs = region.outputs;
  if (outputs[index].per_row) return {};
  Region recipe{.graph = {}, .inputs = {}, .outputs = {}, .shape = region.shape, .reduced = {}};
  const std::vector<TermId> ids = recipe.graph.splice(region.graph, [&](TermId id, const Term& term) {
    if (term.op == Op::input) return recipe.read(region.inputs[term.detail]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].per_row && region.graph.outputs[i] == id && outputs[i].dtype == term.type)
        return recipe.read(outputs[i]);
    }
    return no_term;
  });
  recipe.write(outputs[index], ids[region.graph.outputs[index]]);
  recipe.prune();
  if (recipe.graph.has_reduction()) return {};
  return recipe;
}

}  // namespace reel::detail
