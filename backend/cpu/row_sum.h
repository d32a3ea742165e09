#pragma once

#include "reel/backend/cpu/chains.h"
#include "reel/backend/cpu/simd.h"

namespace reel::detail::cpu {
inline namespace REEL_ISA {

/// Leaves a chain's partial sums for the next strip, or adds them to the total if the tile has ended. An idiom and the
/// general chain both end this way, so one can go on where the other has stopped.
template <class V>
[[gnu::always_inline]] inline void leave_partials(RowSum& sum, const V (&partials)[4], bool has_tile_ended) {
  static_assert(sizeof(partials) <= sizeof(sum.partials));
  using T = Element<V>;
  if (has_tile_ended) {
    sum.total += sum_of_lanes((partials[0] + partials[1]) + (partials[2] + partials[3]));
  } else {
    REEL_UNROLLED
    for (int part = 0; part < 4; ++part) store(reinterpret_cast<T*>(sum.partials) + part * lanes<T>, partials[part]);
  }
}

}  // namespace REEL_ISA
}  // namespace reel::detail::cpu
