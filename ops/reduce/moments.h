#pragma once

#include "reel/compiler/expr/formula.h"

// The mean and the variance of a row, for formulas that subtract the mean.
namespace reel::detail {

/// A mean in two parts. Where a row is nearly constant, the mean's last bit is as large as the deviations from it.
struct Mean {
  Value rounded;
  Value residual;  ///< what the rounding lost

  /// The mean that lies `offset` away from `origin`.
  static Mean at(Value origin, Value offset) {
    const Value rounded = where(isinf(origin), origin, origin + offset);
    return {rounded, detach(offset - (rounded - origin))};
  }

  [[nodiscard]] Value deviation(Value x) const { return x - rounded - residual; }
};

struct Moments {
  Mean mean;
  Value variance;  ///< biased
};

/// In one pass. E[d²] - E[d]² cancels unless d is small, so `origin` must lie within a few deviations of the mean.
inline Moments moments_about(Value origin, Value x, Value count) {
  const Value offset = sum_of(x - origin) / count;
  const Value mean_square = sum_of(square(x - origin)) / count;
  const Value variance = mean_square - square(offset);
  const Value overflow = mean_square - abs(offset);  // NaN if an element is infinite, and not only its square
  return {Mean::at(origin, offset), where(isinf(mean_square), overflow, where(variance < 0, 0, variance))};
}

/// The corrected two-pass algorithm: the second pass also sums the error of the first one's mean.
inline Moments two_pass_moments(Value x, Value count) { return moments_about(detach(sum_of(x) / count), x, count); }

}  // namespace reel::detail
