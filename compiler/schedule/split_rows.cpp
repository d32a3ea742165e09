#include <algorithm>

#include "reel/compiler/schedule/loop_nest.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

class Splitter {
 public:
  Splitter(const LoopNest& whole, int64_t splits, bool stores_early) : whole_(whole), splits_(splits) {
    for (const size_t i : whole.loops.back().stores)
      (stores_early && whole.may_store_early(i) ? early_stores_ : late_stores_).push_back(i);
  }

  NestSequence run() {
    size_t reducing = 0;
    while (reducing < whole_.loops.size() && !whole_.loops[reducing].reductions.empty()) ++reducing;
    for (size_t p = 0; p < reducing; ++p) join_parts(reduce_parts(whole_.loops[p]), p + 1 == reducing);
    store_elements();
    return std::move(sequence_);
  }

 private:
  /// Where the parts of each reduction are: its values, and for argmax_of its indices too.
  using Partials = std::map<TermId, std::vector<Port>>;

  /// A region that starts as a copy of the whole, but reads what earlier nests have stored.
  struct Draft {
    Region region;
    std::vector<TermId> ids;
  };

  Port scratch(DType dtype, int64_t parts) {
    Port port{.kind = Port::Kind::workspace,
              .dtype = dtype,
              .offset = sequence_.workspace_bytes / element_size(dtype),
              .per_row = true};
    port.strides = contiguous_strides(Shape(whole_.shape.begin(), whole_.shape.begin() + whole_.outer_rank));
    port.strides.resize(whole_.rank(), 0);
    sequence_.workspace_bytes += round_up(parts * whole_.rows() * element_size(dtype), 256);
    return port;
  }

  [[nodiscard]] Draft draft(const Partials& partials = {}) const {
    Draft made{{.graph = {}, .inputs = whole_.inputs, .outputs = {}, .shape = whole_.shape, .reduced = {}}, {}};
    Region& region = made.region;
    for (size_t d = whole_.outer_rank; d < whole_.rank(); ++d) region.reduced.push_back(static_cast<int64_t>(d));
    const auto read = [&](Port port) {
      port.per_row = false;  // or each part would look for a copy of its own
      region.inputs.push_back(port);
      return region.graph.add_input(region.inputs.size() - 1, math_dtype(port.dtype));
    };
    made.ids = region.graph.splice(whole_.graph, [&](TermId id, Term term) {
      if (known_.contains(id)) return read(known_.at(id));
      if (!partials.contains(id)) return no_term;
      for (size_t i = 0; i < partials.at(id).size(); ++i) term.arguments[i] = read(partials.at(id)[i]);
      return region.graph.add(term);
    });
    return made;
  }

  Partials reduce_parts(const RowLoop& loop) {
    Draft parts = draft();
    Graph& graph = parts.region.graph;
    Partials partials;
    for (const TermId id : loop.reductions) {
      std::vector<TermId> results{parts.ids[id]};
      if (const Term term = graph[results[0]]; term.op == Op::argmax_of) {
        const TermId value = term.arguments[0];
        results.insert(results.begin(), graph.add({Op::max_of, {value, no_term, no_term}, 0, graph[value].type}));
      }
      for (const TermId result : results) {
        Port port = scratch(graph[result].type, splits_);
        parts.region.write(port, result);
        port.strides.back() = whole_.rows();
        partials[id].push_back(port);
      }
    }
    for (const size_t i : std::exchange(early_stores_, {})) {
      parts.region.write(whole_.outputs[i], parts.ids[whole_.graph.outputs[i]]);
      const TermId rounded = whole_.graph.as_stored(whole_.graph.outputs[i], whole_.outputs[i].dtype);
      if (rounded != no_term) known_[rounded] = whole_.outputs[i];
    }
    sequence_.nests.emplace_back(parts.region).splits = splits_;
    return partials;
  }

  /// The values per row that the stores per element read.
  [[nodiscard]] std::vector<TermId> needed_by_stores() const {
    std::vector<TermId> roots;
    for (const size_t store : late_stores_) roots.push_back(whole_.graph.outputs[store]);
    std::vector<bool> is_per_row = whole_.varies;
    is_per_row.flip();
    const std::vector<bool> reached = whole_.graph.reachable(roots, is_per_row);
    std::vector<TermId> needed;
    for (TermId id = 0; id < whole_.graph.size(); ++id) {
      if (reached[id] && is_per_row[id] && !whole_.invariant[id] && !known_.contains(id)) needed.push_back(id);
    }
    return needed;
  }

  void join_parts(const Partials& partials, bool is_last) {
    Draft joined = draft(partials);
    // The parts take the place of the row's last dimension, and the others shrink to nothing.
    for (const int64_t d : joined.region.reduced) joined.region.shape[d] = 1;
    joined.region.shape.back() = splits_;

    std::vector<TermId> kept;
    if (is_last) {
      kept = needed_by_stores();
      for (size_t i = 0; i < whole_.outputs.size(); ++i) {
        if (whole_.outputs[i].per_row) joined.region.write(whole_.outputs[i], joined.ids[whole_.graph.outputs[i]]);
      }
    } else {
      for (const auto& [id, ports] : partials) kept.push_back(id);
    }
    for (const TermId id : kept) joined.region.write(known_[id] = scratch(whole_.graph[id].type, 1), joined.ids[id]);
    sequence_.nests.emplace_back(joined.region);
  }

  void store_elements() {
    Draft last = draft();
    for (const size_t i : late_stores_) last.region.write(whole_.outputs[i], last.ids[whole_.graph.outputs[i]]);
    if (!last.region.outputs.empty()) sequence_.nests.emplace_back(last.region);
  }

  const LoopNest& whole_;
  int64_t splits_;
  std::vector<size_t> early_stores_;  ///< until they are done
  std::vector<size_t> late_stores_;
  NestSequence sequence_;
  std::map<TermId, Port> known_;
};

}  // namespace

LoopNest nest_of(Region region) {
  region.mark_fresh_outputs();
  return LoopNest(region);
}

int64_t traffic_of(const Region& region) {
  constexpr int64_t longest_held_row = 8192;
  const LoopNest nest = nest_of(region);
  const bool is_held = nest.row_is_inner && nest.row_length() <= longest_held_row;
  return nest.loops.size() <= 1 || is_held ? nest.operand_bytes() : split_rows(nest, 2).operand_bytes();
}

int64_t NestSequence::operand_bytes() const {
  int64_t bytes = 0;
  for (const LoopNest& nest : nests) bytes += nest.operand_bytes();
  return bytes;
}

NestSequence split_rows(const LoopNest& whole, int64_t splits) {
  if (splits <= 1 || whole.loops.empty() || whole.loops[0].reductions.empty()) return {{whole}};
  NestSequence late = Splitter(whole, splits, false).run();
  const std::vector<size_t>& stores = whole.loops.back().stores;
  if (std::none_of(stores.begin(), stores.end(), [&](size_t i) { return whole.may_store_early(i); })) return late;
  NestSequence early = Splitter(whole, splits, true).run();
  return early.operand_bytes() < late.operand_bytes() ? early : late;
}

}  // namespace reel::detail
