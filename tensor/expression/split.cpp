#include <algorithm>

#include "reel/tensor/expression/sweep.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

class Splitter {
 public:
  Splitter(const Sweep& whole, int64_t splits, bool stores_early) : whole_(whole), splits_(splits) {
    for (const size_t i : whole.passes.back().stores)
      (stores_early && whole.may_store_early(i) ? early_stores_ : late_stores_).push_back(i);
  }

  SweepSequence run() {
    size_t reducing = 0;
    while (reducing < whole_.passes.size() && !whole_.passes[reducing].reductions.empty()) ++reducing;
    for (size_t p = 0; p < reducing; ++p) join_parts(reduce_parts(whole_.passes[p]), p + 1 == reducing);
    store_elements();
    return std::move(sequence_);
  }

 private:
  /// Where the parts of each reduction are: its values, and for argmax_of its indices too.
  using Partials = std::map<NodeId, std::vector<Port>>;

  /// A problem that starts as a copy of the whole, but reads what earlier sweeps have stored.
  struct Draft {
    Problem problem;
    std::vector<NodeId> ids;

    void store(NodeId id, Port port) {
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
    made.ids = problem.graph.splice(whole_.graph, [&](NodeId id, Term term) {
      if (known_.contains(id)) return read(known_.at(id));
      if (!partials.contains(id)) return no_node;
      for (size_t i = 0; i < partials.at(id).size(); ++i) term.arguments[i] = read(partials.at(id)[i]);
      return problem.graph.add(term);
    });
    return made;
  }

  Partials reduce_parts(const Pass& pass) {
    Draft parts = draft();
    Graph& graph = parts.problem.graph;
    Partials partials;
    for (const NodeId id : pass.reductions) {
      std::vector<NodeId> results{parts.ids[id]};
      if (const Term term = graph[results[0]]; term.op == Op::argmax_of) {
        const NodeId value = term.arguments[0];
        results.insert(results.begin(), graph.add({Op::max_of, {value, no_node, no_node}, 0, graph[value].type}));
      }
      for (const NodeId result : results) {
        Port port = scratch(graph[result].type, splits_);
        parts.store(result, port);
        port.strides.back() = whole_.rows();
        partials[id].push_back(port);
      }
    }
    for (const size_t i : std::exchange(early_stores_, {})) {
      parts.store(parts.ids[whole_.graph.outputs[i]], whole_.outputs[i]);
      const NodeId rounded = whole_.graph.as_stored(whole_.graph.outputs[i], whole_.outputs[i].dtype);
      if (rounded != no_node) known_[rounded] = whole_.outputs[i];
    }
    sequence_.sweeps.emplace_back(parts.problem).splits = splits_;
    return partials;
  }

  /// The values per row that the stores per element read.
  [[nodiscard]] std::vector<NodeId> needed_by_stores() const {
    std::vector<NodeId> roots;
    for (const size_t store : late_stores_) roots.push_back(whole_.graph.outputs[store]);
    std::vector<bool> is_per_row = whole_.varies;
    is_per_row.flip();
    const std::vector<bool> reached = whole_.graph.reachable(roots, is_per_row);
    std::vector<NodeId> needed;
    for (NodeId id = 0; id < whole_.graph.size(); ++id) {
      if (reached[id] && is_per_row[id] && !whole_.invariant[id] && !known_.contains(id)) needed.push_back(id);
    }
    return needed;
  }

  void join_parts(const Partials& partials, bool is_last) {
    Draft joined = draft(partials);
    // The parts take the place of the row's last dimension, and the others shrink to nothing.
    for (const int64_t d : joined.problem.over) joined.problem.shape[d] = 1;
    joined.problem.shape.back() = splits_;

    std::vector<NodeId> kept;
    if (is_last) {
      kept = needed_by_stores();
      for (size_t i = 0; i < whole_.outputs.size(); ++i) {
        if (whole_.outputs[i].per_row) joined.store(joined.ids[whole_.graph.outputs[i]], whole_.outputs[i]);
      }
    } else {
      for (const auto& [id, ports] : partials) kept.push_back(id);
    }
    for (const NodeId id : kept) joined.store(joined.ids[id], known_[id] = scratch(whole_.graph[id].type, 1));
    sequence_.sweeps.emplace_back(joined.problem);
  }

  void store_elements() {
    Draft last = draft();
    for (const size_t i : late_stores_) last.store(last.ids[whole_.graph.outputs[i]], whole_.outputs[i]);
    if (!last.problem.outputs.empty()) sequence_.sweeps.emplace_back(last.problem);
  }

  const Sweep& whole_;
  int64_t splits_;
  std::vector<size_t> early_stores_;  ///< until they are done
  std::vector<size_t> late_stores_;
  SweepSequence sequence_;
  std::map<NodeId, Port> known_;
};

}  // namespace

int64_t SweepSequence::operand_bytes() const {
  int64_t bytes = 0;
  for (const Sweep& sweep : sweeps) bytes += sweep.operand_bytes();
  return bytes;
}

SweepSequence split_rows(const Sweep& whole, int64_t splits) {
  if (splits <= 1 || whole.passes.empty() || whole.passes[0].reductions.empty()) return {{whole}};
  SweepSequence late = Splitter(whole, splits, false).run();
  const std::vector<size_t>& stores = whole.passes.back().stores;
  if (std::none_of(stores.begin(), stores.end(), [&](size_t i) { return whole.may_store_early(i); })) return late;
  SweepSequence early = Splitter(whole, splits, true).run();
  return early.operand_bytes() < late.operand_bytes() ? early : late;
}

}  // namespace reel::detail
