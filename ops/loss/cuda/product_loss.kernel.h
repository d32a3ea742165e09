#pragma once

#include "reel/backend/cuda/tile/walk.kernel.h"
#include "reel/backend/portable/math.kernel.h"

// A ProductLoss in bfloat16. The tile kernel stores exp(logit - shift), and cannot wait for a row's largest logit to
// be the shift. But bfloat16 has the range of float32, so any shift near that will do, and the label's logit is near
// unless the row's loss is huge. If some row's is, the product runs again with the largest logit.
namespace reel::detail::tile {

/// The widest tile for which the warpgroups can take turns, so that one multiplies during the other's exponentials.
inline constexpr TileShape loss_shape{2, 176, true, false, Pairing::stacked};

/// What the kernels hand on to each other in the workspace.
class LossScratch {
 public:
  struct alignas(16) Row {
    float shift;
    int32_t label;
    int32_t classes;  ///< none if the row does not count
    float picked;     ///< the label's logit
  };
  /// Of one row in one tile, without the label.
  struct alignas(8) Part {
    float sum;  ///< of the exponentials
    float largest;
  };

  LossScratch(void* memory, int64_t rows) : rows_(static_cast<Row*>(memory) + 1), count_(rows) {}

  static constexpr int64_t bytes(int64_t rows, int64_t parts) {
    return (rows + 1) * int64_t{sizeof(Row)} + parts * rows * int64_t{sizeof(Part)};
  }

  [[nodiscard]] int32_t* needs_repeat() const { return &rows_[-1].label; }
  [[nodiscard]] Row& row(int64_t number) const { return rows_[number]; }
  [[nodiscard]] Part& part(int64_t tile, int64_t row) const {
    return reinterpret_cast<Part*>(rows_ + count_)[tile * count_ + row];
  }

 private:
  Row* rows_;
  int64_t count_;
};

/// Turns a warp's sums into exponentials before they are stored. The label's is 0 for now.
template <class Machine, class Setup>
struct Exponentials {
  static void apply(typename Pipeline<Machine, Setup>::Sums& sums, const Problem& problem, const Place& own) {
    constexpr int columns = Setup::shape.columns;
    const LossScratch scratch(problem.ports.sums, problem.rows);
    const int lane = Machine::thread() % 32;
    const int first_column = own.column + lane % 4 * 2;
    const auto number_of = [&](int i) { return own.row + i / 2 * 64 + i % 2 * 8 + lane / 4; };
    LossScratch::Row rows[2 * Setup::shape.bands];
    REEL_UNROLL
    for (int i = 0; i < 2 * Setup::shape.bands; ++i)
      rows[i] = scratch.row(math::minimum(number_of(i), problem.rows - 1));
    REEL_UNROLL
    for (int i = 0; i < 2 * Setup::shape.bands; ++i) {
      const auto at = [&](int j) -> float& { return sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; };
      const LossScratch::Row& row = rows[i];
      // These count from the thread's first column.
      const int label = row.label - first_column;
      const int end = row.classes - first_column;
      if (static_cast<uint32_t>(label) < columns || end < columns) {
        REEL_UNROLL
        for (int j = 0; j < columns / 4; ++j) {
          const int column = j / 2 * 8 + j % 2;
          at(j) = column == label || column >= end ? -math::infinity<float>() : at(j);
        }
      }
      LossScratch::Part part{0, -math::infinity<float>()};
      REEL_UNROLL
      for (int j = 0; j < columns / 4; ++j) {
        part.largest = Machine::larger(part.largest, at(j));
        at(j) = Machine::exp2((at(j) - row.shift) * log2_of_e);
        part.sum += at(j);
      }
      REEL_UNROLL
      for (int bit = 1; bit < 4; bit *= 2) {
        part = {part.sum + Machine::exchange(part.sum, bit),
                Machine::larger(part.largest, Machine::exchange(part.largest, bit))};
      }
      if (lane % 4 == 0 && number_of(i) < problem.rows) scratch.part(own.column / columns, number_of(i)) = part;
    }
  }
};

/// The operands, for the work on each row before and after the product.
struct LossRows {
  static constexpr int lanes = 32;  ///< that share a row
  static constexpr int per_block = threads / lanes;

  BFloat16* out = nullptr;
  const BFloat16* a = nullptr;
  const BFloat16* b = nullptr;
  const BFloat16* bias = nullptr;
  const int64_t* labels = nullptr;
  float* losses = nullptr;
  float* factors = nullptr;
  void* workspace = nullptr;
  int64_t out_stride = 0;
  int64_t a_stride = 0;
  int64_t b_stride = 0;
  int32_t rows = 0;
  int32_t classes = 0;
  int32_t depth = 0;
  int32_t parts = 0;
};

template <class Machine>
class RowOfLoss {
 public:
  explicit RowOfLoss(const LossRows& all) : all_(all) {}

  /// Before the product.
  void choose_shift() const {
    const int64_t label = all_.labels[row_];
    float picked = 0;
    if (label >= 0) {
      const auto* left = reinterpret_cast<const Eight*>(all_.a + row_ * all_.a_stride);
      const auto* right = reinterpret_cast<const Eight*>(all_.b + label * all_.b_stride);
      REEL_UNROLL_BY(8)
      for (int i = lane_; i < all_.depth / 8; i += LossRows::lanes) {
        const Eight x = left[i];
        const Eight y = right[i];
        REEL_UNROLL
        for (int v = 0; v < 8; ++v) picked += float{x.at[v]} * float{y.at[v]};
      }
      if (all_.bias != nullptr && lane_ == 0) picked += float{all_.bias[label]};
    }
    picked = across_lanes(picked, [](float x, float y) { return x + y; });
    if (!is_leader_) return;
    scratch_.row(row_) = {picked + headroom, static_cast<int32_t>(label), label < 0 ? 0 : all_.classes, picked};
    if (row_ == 0) *scratch_.needs_repeat() = 0;
  }

  /// After it. A row whose exponentials are out of range gets another shift, and asks for a repeat.
  void finish() const {
    const LossScratch::Row row = scratch_.row(row_);
    float others = 0;
    float largest = row.picked;
    REEL_UNROLL_BY(8)
    for (int tile = lane_; tile < all_.parts; tile += LossRows::lanes) {
      const LossScratch::Part part = scratch_.part(tile, row_);
      others += part.sum;
      largest = Machine::larger(largest, part.largest);
    }
    others = across_lanes(others, [](float x, float y) { return x + y; });
    largest = across_lanes(largest, [](float x, float y) { return Machine::larger(x, y); });
    if (!is_leader_) return;

    const float total = others + math::exp(row.picked - row.shift);
    // The loss is the softplus of this, which keeps a small one exact.
    const float odds = math::log(others) - (row.picked - row.shift);
    all_.losses[row_] = math::maximum(odds, 0.0F) + math::log1p(math::exp(-math::abs(odds)));
    all_.factors[row_] = row.label < 0 ? 0 : 1 / total;
    if (row.label >= 0) all_.out[row_ * all_.out_stride + row.label] = BFloat16(-others);
    if (total <= largest_total) return;
    scratch_.row(row_).shift = largest;
    *scratch_.needs_repeat() = 1;
  }

 private:
  struct alignas(16) Eight {
    BFloat16 at[8];
  };

  /// With these a loss may reach 80, and a factor stays within e^40 of 1, which leaves room for what it multiplies.
  static constexpr float headroom = 40;
  static constexpr float largest_total = 0x1p58F;

  template <class Fold>
  static float across_lanes(float value, const Fold& fold) {
    REEL_UNROLL
    for (int bit = 1; bit < LossRows::lanes; bit *= 2) value = fold(value, Machine::exchange(value, bit));
    return value;
  }

  const LossRows& all_;
  LossScratch scratch_{all_.workspace, all_.rows};
  int lane_ = Machine::thread() % LossRows::lanes;
  int wanted_row_ = Machine::block() * LossRows::per_block + Machine::thread() / LossRows::lanes;
  int64_t row_ = math::minimum(wanted_row_, all_.rows - 1);  ///< Spare threads still take part in the exchanges.
  bool is_leader_ = lane_ == 0 && wanted_row_ < all_.rows;
};

}  // namespace reel::detail::tile
