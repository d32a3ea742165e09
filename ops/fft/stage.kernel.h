#pragma once

#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

/// One stage of Stockham's transform of contiguous rows [rows, n, 2]: it joins `radix` transforms of length `done`.
/// An item is one element of the result. `roots` [n, 2] has the n-th roots of unity, in the transform's direction.
template <class T>
struct FourierStage {
  static constexpr const char* header = "reel/ops/fft/stage.kernel.h";
  int64_t n;
  int64_t done;
  int64_t radix;

  void operator()(int64_t item, const View<const T>& input, const View<const T>& roots, const View<T>& output) const {
    int64_t row = item;
    int64_t group = peel(row, n);
    const int64_t frequency = peel(group, done * radix);
    const int64_t apart = n / radix;
    const int64_t turn = frequency * (apart / done);
    const T* term = input.data + 2 * (row * n + group * done + frequency % done);
    T re = term[0];
    T im = term[1];
    for (int64_t r = 1, at = 0; r < radix; ++r) {
      term += 2 * apart;
      at += at + turn < n ? turn : turn - n;
      re += term[0] * roots.data[2 * at] - term[1] * roots.data[2 * at + 1];
      im += term[0] * roots.data[2 * at + 1] + term[1] * roots.data[2 * at];
    }
    output.data[2 * item] = re;
    output.data[2 * item + 1] = im;
  }
};

}  // namespace reel::detail
