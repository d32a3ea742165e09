#pragma once

#include <vector>

#include "reel/compiler/ir/region.h"

namespace reel::detail {

/// One loop over a row.
struct RowLoop {
  std::vector<TermId> varying;     ///< computed for each element, in order
  std::vector<TermId> reductions;  ///< known afterwards
  std::vector<size_t> stores;      ///< positions in LoopNest::outputs
};

/// A region put in the order in which both devices run it: one kernel's worth of work.
///
/// Dimensions are sorted by stride and merged; the outer ones, which index the rows, come first, and then the reduced
/// ones. For each row, `row_terms[0]` are computed, then loop 0 goes over the row, then `row_terms[1]` and so on; last,
/// the outputs that are per row are stored. Elementwise work has rows of one element, and no loop.
struct LoopNest {
  explicit LoopNest(const Region& region);

  [[nodiscard]] size_t rank() const { return shape.size(); }
  [[nodiscard]] int64_t rows() const;
  [[nodiscard]] int64_t row_length() const;
  /// The bytes of its operands, each counted once.
  [[nodiscard]] int64_t operand_bytes() const;
  [[nodiscard]] bool may_store_early(size_t output) const {
    const TermId value = graph.outputs[output];
    return outputs[output].is_fresh && varies[value] && stage[value] == 0 && !loops[0].reductions.empty();
  }
  [[nodiscard]] const Port& port_of(TermId input) const { return inputs[graph[input].detail]; }
  /// The terms that a loop needs for each element, in order. Those that only `given` needs are left out.
  [[nodiscard]] std::vector<TermId> terms_of(const RowLoop& loop, TermId given = no_term) const;

  Graph graph;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Shape shape;
  size_t outer_rank = 0;      ///< how many dimensions index the rows; at least one
  bool row_is_inner = false;  ///< whether neighbours in memory belong to the same row

  std::vector<bool> varies;     ///< along a row
  std::vector<bool> invariant;  ///< the same for all elements of all rows
  std::vector<int> stage;       ///< how many loops must come first
  std::vector<std::vector<TermId>> row_terms;
  std::vector<RowLoop> loops;

  /// Above 1, each row is cut into this many parts, and part p stores its results `p * rows()` elements further on.
  int64_t splits = 1;

 private:
  void arrange_dimensions(const Shape& original, const Dims& over);
  void tile_transposition();
  void schedule();
};

/// Loop nests that run one after the other, and share a workspace.
struct NestSequence {
  std::vector<LoopNest> nests;
  int64_t workspace_bytes = 0;

  [[nodiscard]] int64_t operand_bytes() const;
};

/// `whole` with each row cut into `splits` parts that run in parallel. Each reduction then takes two nests: one for the
/// parts, and one that joins them. A fresh output that needs no reduction is stored by the first nest and read back by
/// the others, if that moves fewer bytes than computing it again.
NestSequence split_rows(const LoopNest& whole, int64_t splits);

/// `region` as it would be scheduled in a program, where no two buffers overlap.
LoopNest nest_of(Region region);

/// The bytes that a region moves, with those of a row that is too long for registers counted for each loop.
int64_t traffic_of(const Region& region);

}  // namespace reel::detail
