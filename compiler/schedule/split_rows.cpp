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

  /// A problem that starts as a copy of the whole, but reads what earlier nests have stored.
  struct Draft {
    Problem problem;
    std::vector<TermId> ids;

    void store(TermId id, Port port) {
      problem.graph.outputs.push_back(id);
      problem.outputs.push_back(std::move(port));
    }
  };

  Port scratch(DType dtype, int64_t parts) {
    Port port{.kind = Port::Kind::workspace, .index = sequence_.workspace_bytes, .dtype = dtype, .per_row = true};
    port.strides = contiguous_strides(Shape(whole_.shape.begin(), whole_.shape.begin() + whole_.outer_rank));
    port.strides.resize(whole_.rank(), 0);
    sequence_.workspace_bytes += round_up(parts * whole_.rows() * element_size(dtype), 256);
    return port;
  }

  [[nodiscard]] Draft draft(const Partials& partials = {}) const {
    Draft made{{.graph = {}, .inputs = whole_.inputs, .outputs = {}, .shape = whole_.shape, .over = {}}, {}};
    Problem& problem = made.problem;
    for (size_t d = whole_.outer_rank; d < whole_.rank(); ++d) problem.over.push_back(static_cast<int64_t>(d));
    const auto read = [&](Port port) {
      port.per_row = false;  // or each part would look for a copy of its own
      problem.inputs.push_back(port);
      return problem.graph.add_input(problem.inputs.size() - 1, math_dtype(port.dtype));
    };
    made.ids = problem.graph.splice(whole_.graph, [&](TermId id, Term term) {
      if (known_.contains(id)) return read(known_.at(id));
      if (!partials.contains(id)) return no_term;
      for (size_t i = 0; i < partials.at(id).size(); ++i) term.arguments[i] = read(partials.at(id)[i]);
      return problem.graph.add(term);
    });
    return made;
  }

  Partials reduce_parts(const RowLoop& pass) {
    Draft parts = draft();
    Graph& graph = parts.problem.graph;
    Partials partials;
    for (const TermId id : pass.reductions) {
      std::vector<TermId> results{parts.ids[id]};
      if (const Term term = graph[results[0]]; term.op == Op::argmax_of) {
        const TermId value = term.arguments[0];
        results.insert(results.begin(), graph.add({Op::max_of, {value, no_term, no_term}, 0, graph[value].type}));
      }
      for (const TermId result : results) {
        Port port = scratch(graph[result].type, splits_);
        parts.store(result, port);
        port.strides.back() = whole_.rows();
        partials[id].push_back(port);
      }
    }
    for (const size_t i : std::exchange(early_stores_, {})) {
      parts.store(parts.ids[whole_.graph.outputs[i]], whole_.outputs[i]);
      const TermId rounded = whole_.graph.as_stored(whole_.graph.outputs[i], whole_.outputs[i].dtype);
      if (rounded != no_term) known_[rounded] = whole_.outputs[i];
    }
    sequence_.nests.emplace_back(parts.problem).splits = splits_;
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
    for (const int64_t d : joined.problem.over) joined.problem.shape[d] = 1;
    joined.problem.shape.back() = splits_;

    std::vector<TermId> kept;
    if (is_last) {
      kept = needed_by_stores();
      for (size_t i = 0; i < whole_.outputs.size(); ++i) {
        if (whole_.outputs[i].per_row) joined.store(joined.ids[whole_.graph.outputs[i]], whole_.outputs[i]);
      }
    } else {
      for (const auto& [id, ports] : partials) kept.push_back(id);
    }
    for (const TermId id : kept) joined.store(joined.ids[id], known_[id] = scratch(whole_.graph[id].type, 1));
    sequence_.nests.emplace_back(joined.problem);
  }

  void store_elements() {
    Draft last = draft();
    for (const size_t i : late_stores_) last.store(last.ids[whole_.graph.outputs[i]], whole_.outputs[i]);
    if (!last.problem.outputs.empty()) sequence_.nests.emplace_back(last.problem);
  }

  const LoopNest& whole_;
  int64_t splits_;
  std::vector<size_t> early_stores_;  ///< until they are done
  std::vector<size_t> late_stores_;
  NestSequence sequence_;
  std::map<TermId, Port> known_;
};

}  // namespace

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
