#include "reel/compiler/schedule/loop_nest.h"

#include <algorithm>

#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

bool all_zero(const Strides& strides, size_t from) {
  return std::all_of(strides.begin() + from, strides.end(), [](int64_t stride) { return stride == 0; });
}

std::vector<Port*> ports_of(std::vector<Port>& first, std::vector<Port>& second) {
  std::vector<Port*> ports;
  for (Port& port : first) ports.push_back(&port);
  for (Port& port : second) ports.push_back(&port);
  return ports;
}

}  // namespace

LoopNest::LoopNest(const Region& region) : outputs(region.outputs) {
  std::vector<size_t> used;
  graph = region.graph.pruned(used);
  for (const size_t position : used) inputs.push_back(region.inputs[position]);

  bool has_rows = std::any_of(outputs.begin(), outputs.end(), [](const Port& port) { return port.per_row; });
  for (TermId id = 0; id < graph.size(); ++id) has_rows = has_rows || is_reduction(graph[id].op);
  arrange_dimensions(region.shape, has_rows ? region.reduced : Dims());
  if (has_rows && rank() == outer_rank) {
    shape.push_back(1);
    for (Port* port : ports_of(inputs, outputs)) port->strides.push_back(0);
  }
  if (!has_rows) {
    for (Port& output : outputs) output.per_row = true;
    tile_transposition();
  }
  schedule();
}

int64_t LoopNest::rows() const { return Shape(shape.begin(), shape.begin() + outer_rank).numel(); }
int64_t LoopNest::row_length() const { return Shape(shape.begin() + outer_rank, shape.end()).numel(); }

int64_t LoopNest::operand_bytes() const {
  int64_t bytes = 0;
  for (const auto* ports : {&inputs, &outputs}) {
    for (const Port& port : *ports) {
      if (port.kind != Port::Kind::memory) continue;
      int64_t elements = 1;
      for (size_t d = 0; d < rank(); ++d) elements *= port.strides[d] != 0 ? shape[d] : 1;
      bytes += port.is_packed ? elements / 8 : elements * element_size(port.dtype);
    }
  }
  return bytes;
}

void LoopNest::arrange_dimensions(const Shape& original, const Dims& over) {
  // Scattered writes cost more than scattered reads, but a reduction writes little.
  const std::vector<Port*> ports = over.empty() ? ports_of(outputs, inputs) : ports_of(inputs, outputs);
  std::vector<Strides> given;
  std::vector<Strides> models;
  for (Port* port : ports) {
    if (port->is_memory()) models.push_back(port->strides);
    given.push_back(std::exchange(port->strides, {}));
  }
  // A short row stays in registers if it is inner. So where the operands disagree, one that runs along it decides.
  constexpr int64_t longest_short_row = 8192;
  if (over.size() == 1 && original[over[0]] <= longest_short_row) {
    std::ranges::stable_partition(models, [&](const Strides& strides) {
      return strides[over[0]] == 1 && std::ranges::count(strides, 0) == std::ranges::count(original, 1);
    });
  }
  const Dims order = dimension_order(original, models);
  const auto in_row = [&](int64_t d) { return std::find(over.begin(), over.end(), d) != over.end(); };

  for (const bool row_part : {false, true}) {
    const size_t first = rank();
    for (size_t i = order.size(); i-- > 0;) {
      const int64_t d = order[i];
      if (original[d] == 1 || in_row(d) != row_part) continue;
      row_is_inner = std::all_of(order.begin(), order.begin() + i,
                                 [&](int64_t inner) { return original[inner] == 1 || in_row(inner); }) &&
                     row_part;
      bool merges = rank() > first;
      for (size_t p = 0; merges && p < ports.size(); ++p)
        merges = ports[p]->strides.back() == given[p][d] * original[d];
      if (!merges) shape.push_back(1);
      shape.back() *= original[d];
      for (size_t p = 0; p < ports.size(); ++p) {
        if (!merges) ports[p]->strides.push_back(0);
        ports[p]->strides.back() = given[p][d];
      }
    }
    if (row_part) break;
    if (shape.empty()) {
      shape.push_back(1);
      for (Port* port : ports) port->strides.push_back(0);
    }
    outer_rank = rank();
  }
}

/// If an input runs along another dimension than the output, walks both in square tiles, so that each cache line that
/// is fetched is used up while it is still there.
void LoopNest::tile_transposition() {
  const size_t last = rank() - 1;
  const auto tile_of = [](int64_t size) {
    return size < 64 ? size : size % 32 == 0 ? 32 : size % 16 == 0 ? 16 : size % 8 == 0 ? 8 : 0;
  };
  for (const Port& input : inputs) {
    const auto along =
        static_cast<size_t>(std::find(input.strides.begin(), input.strides.end(), 1) - input.strides.begin());
    if (!input.is_memory() || along >= last || input.strides[last] <= 1) continue;
    const int64_t height = tile_of(shape[along]);
    const int64_t width = tile_of(shape[last]);
    if (height == 0 || width == 0 || rows() < 4096) return;

    for (const auto& [d, tile] : {std::pair(along, height), std::pair(last, width)}) {
      shape[d] /= tile;
      shape.push_back(tile);
      for (Port* port : ports_of(inputs, outputs)) {
        port->strides.push_back(port->strides[d]);
        port->strides[d] *= tile;
      }
    }
    for (const size_t d : {last, along}) {
      if (shape[d] > 1) continue;
      shape.erase(&shape[d]);
      for (Port* port : ports_of(inputs, outputs)) port->strides.erase(&port->strides[d]);
    }
    outer_rank = rank();
    return;
  }
}

void LoopNest::schedule() {
  int reducing_loops = 0;
  for (TermId id = 0; id < graph.size(); ++id) {
    const Term& term = graph[id];
    bool term_varies = term.op == Op::input && !all_zero(port_of(id).strides, outer_rank);
    bool is_invariant = term.op != Op::input || all_zero(port_of(id).strides, 0);
    int term_stage = 0;
    for (const TermId operand : term.operands()) {
      term_varies = term_varies || varies[operand];
      is_invariant = is_invariant && invariant[operand];
      term_stage = std::max(term_stage, stage[operand]);
    }
    const bool reduces = is_reduction(term.op);
    varies.push_back(term_varies && !reduces);
    invariant.push_back(is_invariant && !reduces);
    stage.push_back(term_stage + (reduces ? 1 : 0));
    reducing_loops = std::max(reducing_loops, stage.back());
  }

  // All stores go into the last loop, since an output may overwrite an input.
  std::vector<size_t> stores;
  int loop_count = reducing_loops;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].per_row && varies[graph.outputs[i]]) fail("formula", "output {} is per row, but varies along it", i);
    if (outputs[i].per_row) continue;
    stores.push_back(i);
    loop_count = std::max(loop_count, stage[graph.outputs[i]] + 1);
  }
  loops.resize(loop_count);
  if (!stores.empty()) loops.back().stores = stores;

  row_terms.resize(loop_count + 1);
  for (TermId id = 0; id < graph.size(); ++id) {
    if (is_reduction(graph[id].op)) {
      loops[stage[id] - 1].reductions.push_back(id);
    } else if (!varies[id]) {
      row_terms[stage[id]].push_back(id);
    }
  }

  for (RowLoop& loop : loops) loop.varying = terms_of(loop);
}

std::vector<TermId> LoopNest::terms_of(const RowLoop& loop, TermId given) const {
  std::vector<TermId> roots;
  for (const TermId id : loop.reductions)
    roots.insert(roots.end(), graph[id].operands().begin(), graph[id].operands().end());
  for (const size_t store : loop.stores) roots.push_back(graph.outputs[store]);
  std::vector<bool> is_known = varies;
  is_known.flip();
  if (given != no_term) is_known[given] = true;
  const std::vector<bool> needed = graph.reachable(roots, is_known);
  std::vector<TermId> ids;
  for (TermId id = 0; id < graph.size(); ++id) {
    if (needed[id] && varies[id]) ids.push_back(id);
  }
  return ids;
}

}  // namespace reel::detail
