#pragma once

#include "reel/backend/portable/philox.kernel.h"
#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

/// Integers in [low, low + range), one Philox block for each item. A wide range takes two words for each element, since
/// with one some values would be measurably likelier than others.
struct RandomIntegers {
  static constexpr const char* header = "reel/ops/random/integers.kernel.h";
  int64_t per_block;  ///< 4, or 2 for a wide range

  void operator()(int64_t item, const View<int64_t>& output, Argument seed, Argument offset, Argument low,
                  Argument range) const {
    const PhiloxBlock words = philox(seed.integer(), offset.integer(), item);
    const auto count = static_cast<uint64_t>(range.integer());
    for (int64_t i = 0; i < per_block && item * per_block + i < output.size[0]; ++i) {
      const uint64_t value =
          per_block == 4 ? words[i] * count >> 32 : (uint64_t{words[2 * i]} << 32 | words[2 * i + 1]) % count;
      output(item * per_block + i) = static_cast<int64_t>(value + static_cast<uint64_t>(low.integer()));
    }
  }
};

}  // namespace reel::detail
