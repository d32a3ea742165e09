// Sums, means and maxima of bags, a whole row of the table at a time.
#include <algorithm>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/portable.h"
#include "reel/ops/embedding/bag.kernel.h"
#include "reel/tensor/layout.h"

namespace reel::detail::bags {
namespace {

enum Slot : uint8_t { weight, ids, bounds };
enum SumSlot : uint8_t { factors = bounds + 1, sums, sizes };
enum MaxSlot : uint8_t { maxima = bounds + 1, winners };

REEL_VECTORIZED void add_scaled(float* __restrict totals, const float* row, float factor, int64_t width) {
  for (int64_t i = 0; i < width; ++i) totals[i] += row[i] * factor;
}

REEL_VECTORIZED void divide(float* totals, float divisor, int64_t width) {
  for (int64_t i = 0; i < width; ++i) totals[i] /= divisor;
}

/// As math::beats, without branches.
REEL_VECTORIZED void keep_larger(float* __restrict best, int64_t* __restrict best_ids, const float* row, int64_t id,
                                 int64_t width) {
  for (int64_t i = 0; i < width; ++i) {
    const bool wins = !(row[i] <= best[i]) & !math::is_nan(best[i]);
    best_ids[i] = wins ? id : best_ids[i];
    best[i] = wins ? row[i] : best[i];
  }
}

class Bags {
 public:
  Bags(Walk walk, Uses operands)
      : walk_(walk),
        rows_(operands[weight].shape()[0]),
        width_(operands[weight].shape()[1]),
        pitch_(operands[weight].strides()[0]),
        id_count_(operands[ids].shape()[0]),
        count_(operands[bounds].shape()[0] - 1) {}

  [[nodiscard]] PlanPtr plan(void (Bags::*reduce)(const Run&, int64_t) const) const {
    return make_plan("cpu", 0, [*this, reduce](const Run& run) {
      cpu::parallel_for(count_, width_ * (1 + id_count_ / std::max<int64_t>(count_, 1)),
                        [&](int64_t begin, int64_t end) {
                          for (int64_t bag = begin; bag < end; ++bag) (this->*reduce)(run, bag);
                        });
    });
  }

  void sum(const Run& run, int64_t bag) const {
    const auto* scales = run.at<const float>(factors);
    float* totals = run.at<float>(sums) + bag * width_;
    std::fill_n(totals, width_, 0);
    int64_t count = 0;
    for_each_row(run, bag, [&](int64_t place, int64_t /*id*/, const float* row) {
      add_scaled(totals, row, scales != nullptr ? scales[place] : 1, width_);
      ++count;
    });
    if (run.data[sizes] == nullptr) return;
    const auto divisor = static_cast<float>(std::max<int64_t>(count, 1));
    run.at<float>(sizes)[bag] = divisor;
    divide(totals, divisor, width_);
  }

  void maximum(const Run& run, int64_t bag) const {
    float* best = run.at<float>(maxima) + bag * width_;
    int64_t* best_ids = run.at<int64_t>(winners) + bag * width_;
    bool is_empty = true;
    for_each_row(run, bag, [&](int64_t /*place*/, int64_t id, const float* row) {
      if (!std::exchange(is_empty, false)) return keep_larger(best, best_ids, row, id, width_);
      std::copy_n(row, width_, best);
      std::fill_n(best_ids, width_, id);
    });
    if (!is_empty) return;
    std::fill_n(best, width_, 0);
    std::fill_n(best_ids, width_, -1);
  }

 private:
  template <class Visit>
  void for_each_row(const Run& run, int64_t bag, const Visit& visit) const {
    const auto* table = run.at<const float>(weight);
    const auto* chosen = run.at<const int64_t>(ids);
    const int64_t* limits = run.at<const int64_t>(bounds) + bag;
    for (int64_t place = limits[0]; place < limits[1]; ++place) {
      prefetch_row(table, chosen[std::min(place + rows_ahead, id_count_ - 1)]);
      const int64_t id = chosen[place];
      if ((walk_.has_padding == 0 || id != walk_.padding) && run.guard.admits(id, rows_))
        visit(place, id, table + id * pitch_);
    }
  }

  /// The processor cannot guess the next row, but follows a long one once it has begun.
  /// GCC would drop a call of a function that only prefetches.
  [[gnu::always_inline]] void prefetch_row(const float* table, int64_t id) const {
    if (id < 0 || id >= rows_) return;
    for (int64_t i = 0; i < std::min<int64_t>(width_, 128); i += 16) __builtin_prefetch(table + id * pitch_ + i);
  }

  static constexpr int64_t rows_ahead = 8;

  Walk walk_;
  int64_t rows_;
  int64_t width_;
  int64_t pitch_;
  int64_t id_count_;
  int64_t count_;
};

PlanPtr build(const Node& node) {
  const auto sum = cpu::launched<Sum<float>>(node);
  const auto max = cpu::launched<Max<float>>(node);
  const auto has_gaps = [](const Use& operand) {
    if (!operand.defined()) return false;
    if (operand.access != Access::read) return operand.strides() != contiguous_strides(operand.shape());
    return operand.shape().back() > 1 && operand.strides().back() != 1;
  };
  if ((!sum && !max) || std::ranges::any_of(node.operands, has_gaps)) return nullptr;
  return Bags(sum ? sum->walk : max->walk, node.operands).plan(sum ? &Bags::sum : &Bags::maximum);
}

const cpu::RegisterInsteadOfPortable<build> kernel("bags by rows");

}  // namespace
}  // namespace reel::detail::bags
