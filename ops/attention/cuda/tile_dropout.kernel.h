#pragma once

#include "reel/backend/portable/philox.kernel.h"
#include "reel/ops/attention/cuda/tile_problem.kernel.h"

namespace reel::detail::tile {

/// The dropout of one head's weights, for the 16 rows of a warp. Every kernel draws it again.
///
/// A square of 16 queries and 16 keys takes one Philox block from each lane. Its words are the square's four matrices
/// of 8 by 8 numbers, laid out as sums are with queries for rows. Where the rows are keys, the warp transposes them.
template <class Machine, bool AreRowsKeys>
class WeightDropout {
 public:
  /// `stream` differs for each head of each call.
  WeightDropout(const Attention& problem, uint64_t stream, int first_row)
      : bound_(problem.least_kept << 16), stream_(stream), row_square_(first_row / 16) {}

  /// Calls `visit(i, is_kept)` for each of a thread's sums in those columns.
  template <int Columns, class Visit>
  void for_each(int first_column, const Visit& visit) const {
    REEL_UNROLL
    for (int square = 0; square < Columns / 16; ++square) {
      const PhiloxBlock words = draw(static_cast<uint32_t>(first_column) / 16 + square);
      REEL_UNROLL
      for (int i = 0; i < 8; ++i) visit(8 * square + i, words[i / 2] << (i % 2 == 0 ? 16 : 0) >= bound_);
    }
  }

 private:
  [[nodiscard]] PhiloxBlock draw(uint32_t column_square) const {
    const uint64_t of_queries = AreRowsKeys ? column_square : row_square_;
    const uint32_t of_keys = AreRowsKeys ? row_square_ : column_square;
    // The seed is in the counter, since the round keys of a constant take no registers.
    const PhiloxBlock block =
        philox_of_counter<7>(0, of_queries << 32 | (of_keys * 32 + Machine::thread() % 32), stream_);
    if constexpr (!AreRowsKeys) return block;
    return {Machine::transposed(block.x), Machine::transposed(block.z), Machine::transposed(block.y),
            Machine::transposed(block.w)};
  }

  uint32_t bound_;
  uint64_t stream_;
  uint32_t row_square_;
};

}  // namespace reel::detail::tile
