#pragma once

#include "reel/backend/portable/math.kernel.h"
#include "reel/ops/attention/cuda/tile_problem.kernel.h"

namespace reel::detail::tile {

/// The bias of a thread's scores in one step. One for each key is read at once, so that it arrives during the products.
template <class Machine, class Setup, int Columns, bool AreRowsKeys>
class StepBias {
  using T = typename Setup::Element;
  static constexpr int own_keys = AreRowsKeys ? 2 : Columns / 4;

 public:
  /// `row` and `column` are those of the thread's first score.
  StepBias(const Attention& problem, int item, int head, int row, int column)
      : problem_(problem),
        bias_(static_cast<const T*>(problem.bias) + item * problem.bias_item_stride + head * problem.bias_head_stride),
        row_(row),
        column_(column) {
    if constexpr (Setup::bias == Bias::for_each_key) {
      const int first = AreRowsKeys ? row : column;
      REEL_UNROLL
      for (int i = 0; i < own_keys; ++i) {
        const int ahead = AreRowsKeys ? 8 * i : i / 2 * 8 + i % 2;
        of_keys_[i] = ahead < problem.keys - first ? (bias_ + first)[ahead] : T{};
      }
    }
  }

  /// The scores are not scaled yet.
  void add_to(float (&scores)[Columns / 2]) const {
    const float unscale = problem_.inverse_scale;
    if constexpr (Setup::bias == Bias::for_each_score) add_each(scores, unscale);
    if constexpr (Setup::bias == Bias::for_each_key) {
      REEL_UNROLL
      for (int i = 0; i < Columns / 2; ++i)
        scores[i] += float{of_keys_[AreRowsKeys ? i / 2 % 2 : i / 4 * 2 + i % 2]} * unscale;
    }
  }

 private:
  void add_each(float (&scores)[Columns / 2], float unscale) const {
    const int last_row = (AreRowsKeys ? problem_.keys : problem_.queries) - 1;
    const int columns = (AreRowsKeys ? problem_.queries : problem_.keys) - column_;
    const int row_stride = AreRowsKeys ? 1 : problem_.keys;
    const int column_stride = AreRowsKeys ? problem_.keys : 1;
    REEL_UNROLL
    for (int half = 0; half < 2; ++half) {
      int offset = math::minimum(row_ + 8 * half, last_row) * row_stride + column_ * column_stride;
      REEL_UNROLL
      for (int i = 0; i < Columns / 4; ++i) {
        if (i / 2 * 8 + i % 2 < columns) scores[i / 2 * 4 + 2 * half + i % 2] += float{bias_[offset]} * unscale;
        offset += (i % 2 == 0 ? 1 : 7) * column_stride;
      }
      Machine::sync_warp();  // The registers hold the loads of only one row.
    }
  }

  const Attention& problem_;
  const T* bias_;
  int row_;
  int column_;
  T of_keys_[own_keys]{};
};

}  // namespace reel::detail::tile
