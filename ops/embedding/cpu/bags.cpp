// Sums and means of bags, a whole row of the table at a time.
#include <algorithm>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/portable.h"
#include "reel/ops/embedding/bag.kernel.h"

namespace reel::detail::bags {
namespace {

enum Slot : uint8_t { weight, ids, bounds, factors, output, sizes };

REEL_VECTORIZED void add_scaled(float* __restrict sums, const float* row, float factor, int64_t width) {
  for (int64_t i = 0; i < width; ++i) sums[i] += row[i] * factor;
}

REEL_VECTORIZED void divide(float* sums, float divisor, int64_t width) {
  for (int64_t i = 0; i < width; ++i) sums[i] /= divisor;
}

class RowSums {
 public:
  RowSums(Walk walk, Uses operands)
      : walk_(walk),
        rows_(operands[weight].shape()[0]),
        width_(operands[weight].shape()[1]),
        pitch_(operands[weight].strides()[0]),
        id_count_(operands[ids].shape()[0]),
        bags_(operands[output].shape()[0]) {}

  void operator()(const Run& run) const {
    cpu::parallel_for(bags_, width_ * (1 + id_count_ / std::max<int64_t>(bags_, 1)), [&](int64_t begin, int64_t end) {
      for (int64_t bag = begin; bag < end; ++bag) sum(run, bag);
    });
  }

 private:
  void sum(const Run& run, int64_t bag) const {
    const auto* table = run.at<const float>(weight);
    const auto* chosen = run.at<const int64_t>(ids);
    const auto* scales = run.at<const float>(factors);
    const int64_t* limits = run.at<const int64_t>(bounds) + bag;
    float* sums = run.at<float>(output) + bag * width_;
    std::fill_n(sums, width_, 0);
    int64_t count = 0;
    for (int64_t place = limits[0]; place < limits[1]; ++place) {
      prefetch_row(table, chosen[std::min(place + rows_ahead, id_count_ - 1)]);
      if ((walk_.has_padding != 0 && chosen[place] == walk_.padding) || !run.guard.admits(chosen[place], rows_))
        continue;
      add_scaled(sums, table + chosen[place] * pitch_, scales != nullptr ? scales[place] : 1, width_);
      ++count;
    }
    if (run.data[sizes] == nullptr) return;
    const auto divisor = static_cast<float>(std::max<int64_t>(count, 1));
    run.at<float>(sizes)[bag] = divisor;
    divide(sums, divisor, width_);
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
  int64_t bags_;
};

PlanPtr build(const Node& node) {
  const auto kernel = cpu::launched<Sum<float>>(node);
  const auto has_gaps = [](const Use& operand) {
    return operand.defined() && operand.shape().back() > 1 && operand.strides().back() != 1;
  };
  if (!kernel || std::ranges::any_of(node.operands, has_gaps) ||
      node.operands[output].strides()[0] != node.operands[output].shape()[1]) {
    return nullptr;
  }
  return make_plan("cpu", 0, RowSums(kernel->walk, node.operands));
}

const cpu::RegisterInsteadOfPortable<build> kernel("bags by rows");

}  // namespace
}  // namespace reel::detail::bags
