#pragma once

#include "reel/backend/portable/math.kernel.h"
#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

/// h[k] = a[k] * h[k - 1] + b[k] along the middle dimension of contiguous [outer, length, inner] operands.
/// Without `a` it is a running sum of `b`; without `b` a running product of `a`.
///
/// An item is one chunk of one line. A chunk acts on its carry like a single step, so a first launch writes each
/// chunk's step to `chunk_a` and `chunk_b`, the recurrence over those gives `carries`, and a second launch writes `h`.
/// All but `a`, `b` and `h` is computed and kept in `Wide`.
template <class T, class Wide>
struct Recur {
  static constexpr const char* header = "reel/ops/scan/scan.kernel.h";
  int64_t length;
  int64_t inner;
  int64_t chunk;
  int64_t chunks;
  int64_t reversed;

  void operator()(int64_t item, const View<const T>& a, const View<const T>& b, const View<const Wide>& carries,
                  const View<T>& h, const View<Wide>& chunk_a, const View<Wide>& chunk_b) const {
    int64_t outer = item;
    const int64_t column = peel(outer, inner);
    const int64_t index = peel(outer, chunks);
    const int64_t first = index * chunk;
    const int64_t count = first + chunk < length ? chunk : length - first;
    const int64_t step = reversed != 0 ? -inner : inner;
    int64_t at = (outer * length + (reversed != 0 ? length - 1 - first : first)) * inner + column;

    const bool carried = carries && index > 0;
    // A sum's carry is added last, so that a chunk ends on the very number that the next one starts from.
    const Wide offset = carried && !a ? carries.data[item - inner] : Wide(0);
    Wide state = carried && a ? carries.data[item - inner] : Wide(b ? 0 : 1);
    Wide product = 1;
    for (int64_t k = 0; k < count; ++k, at += step) {
      if (a) {
        product *= a.data[at];
        // An infinite factor must not turn the zero before the first term into a NaN.
        if (!b || carried || k > 0) state *= a.data[at];
      }
      if (b) state += b.data[at];
      if (h) h.data[at] = static_cast<T>(carried && !a ? offset + state : state);
    }
    if (chunk_a) chunk_a.data[item] = product;
    if (chunk_b) chunk_b.data[item] = state;
  }
};

/// The position of the running extreme along the middle dimension of [outer, length, inner]. An item is one line.
template <class T>
struct RunningExtreme {
  static constexpr const char* header = "reel/ops/scan/scan.kernel.h";
  int64_t length;
  int64_t inner;
  int64_t largest;

  void operator()(int64_t item, const View<const T>& input, const View<int64_t>& positions) const {
    const int64_t column = peel(item, inner);
    int64_t at = item * length * inner + column;
    T best = input.data[at];
    int64_t position = 0;
    for (int64_t k = 0; k < length; ++k, at += inner) {
      const T value = input.data[at];
      if (math::is_nan(value) || (largest != 0 ? value >= best : value <= best)) {
        best = value;
        position = k;
      }
      positions.data[at] = position;
    }
  }
};

}  // namespace reel::detail
