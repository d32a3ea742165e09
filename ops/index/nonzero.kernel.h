#pragma once

#include "reel/backend/portable/view.kernel.h"

// Listing the true elements of a mask: count those of each chunk, add up the counts, and let each chunk write its own.
namespace reel::detail::indexing {

inline constexpr int mask_chunk = 32;

/// Calls `body(position)` for each true element of one chunk of a contiguous vector.
template <class Body>
void for_each_true(const View<const uint8_t>& mask, int64_t chunk, Body body) {
  const int64_t first = chunk * mask_chunk;
  const int64_t end = first + mask_chunk < mask.size[0] ? first + mask_chunk : mask.size[0];
  for (int64_t i = first; i < end; ++i) {
    if (mask.data[i] != 0) body(i);
  }
}

struct CountTrue {
  static constexpr const char* header = "reel/ops/index/nonzero.kernel.h";

  void operator()(int64_t chunk, const View<const uint8_t>& mask, const View<int64_t>& counts) const {
    int count = 0;
    for_each_true(mask, chunk, [&](int64_t) { ++count; });
    counts.data[chunk] = count;
  }
};

struct ListTrue {
  static constexpr const char* header = "reel/ops/index/nonzero.kernel.h";

  void operator()(int64_t chunk, const View<const uint8_t>& mask, const View<const int64_t>& ends,
                  const View<int64_t>& positions) const {
    int64_t next = chunk == 0 ? 0 : ends.data[chunk - 1];
    for_each_true(mask, chunk, [&](int64_t position) { positions.data[next++] = position; });
  }
};

}  // namespace reel::detail::indexing
