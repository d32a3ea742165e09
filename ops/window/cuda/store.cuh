#pragma once

#include "reel/backend/portable/math.kernel.h"
#include "reel/ops/window/lanes.kernel.h"

namespace reel::detail {

/// Stores as StoreRounded does, but each value first goes through `Function` with the sides' elements at its place.
template <class T, class Function, int Sides>
struct Finish {
  const T* sides[2];

  template <class Int, int N>
  void operator()(T* target, Int offset, const Math<T> (&values)[N]) const {
    Neighbours<T, N> inputs[Sides + 1];
    REEL_UNROLL
    for (int s = 0; s < Sides; ++s) inputs[s + 1] = Neighbours<T, N>::load(sides[s] + offset);
    REEL_UNROLL
    for (int i = 0; i < N; ++i) {
      inputs[0].at[i] = convert<T>(values[i]);
      inputs[0].at[i] = convert<T>(Function()([&](int input) { return convert<Math<T>>(inputs[input].at[i]); }));
    }
    inputs[0].store(target + offset);
  }
};

}  // namespace reel::detail
