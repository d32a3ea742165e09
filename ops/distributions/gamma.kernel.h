#pragma once

#include "reel/backend/portable/math.kernel.h"
#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

/// The logarithm of a standard gamma sample for each shape (Marsaglia and Tsang, 2000). The sample itself would
/// underflow for small shapes. Each attempt of an element has a Philox subsequence of its own.
struct SampleLogGamma {
  static constexpr const char* header = "reel/ops/distributions/gamma.kernel.h";

  void operator()(int64_t item, const View<const double>& shapes, const View<double>& samples, Argument seed,
                  Argument offset) const {
    const auto unit = [](uint32_t word) { return (word + 0.5) * 0x1p-32; };
    const double shape = shapes.data[item];
    // The method needs a shape of at least 1; a power of a uniform number then corrects for the 1 that was added.
    const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
    samples.data[item] = math::not_a_number<double>();
    for (uint64_t attempt = 0; attempt < 64; ++attempt) {  // Each succeeds 19 times in 20.
      const PhiloxBlock words = philox(seed.integer(), offset.integer(), attempt << 48 | item);
      const double z = math::sqrt(-2 * math::log(unit(words.x))) * math::cos(2 * math::special::pi * unit(words.y));
      const double log_v = 3 * math::log1p(z / math::sqrt(9 * d));
      if (!(math::log(unit(words.z)) < z * z / 2 + d * (log_v - math::expm1(log_v)))) continue;
      samples.data[item] = math::log(d) + log_v + (shape < 1 ? math::log(unit(words.w)) / shape : 0);
      return;
    }
  }
};

}  // namespace reel::detail
