#pragma once

#include "reel/backend/cuda/terms.cuh"
#include "reel/ops/window/lanes.kernel.h"

namespace reel::detail {

/// What a windowed kernel's store reads beside the result. Each lies in memory as the result does.
struct StoreSides {
  static constexpr int most = 2;
  const void* data[most];
};

/// Stores as StoreRounded does, but each value first goes through `Function`, which is generated from a region.
template <class T, class Function>
struct FusedStore {
  StoreSides sides;

  template <class Int, int N>
  void operator()(T* target, Int offset, const Math<T> (&values)[N]) const {
    Neighbours<T, N> inputs[Function::sides + 1];
    REEL_UNROLL
    for (int s = 0; s < Function::sides; ++s)
      inputs[s + 1] = Neighbours<T, N>::load(static_cast<const T*>(sides.data[s]) + offset);
    REEL_UNROLL
    for (int i = 0; i < N; ++i) {
      inputs[0].at[i] = convert<T>(values[i]);
      inputs[0].at[i] = convert<T>(Function()([&](int input) { return convert<Math<T>>(inputs[input].at[i]); }));
    }
    inputs[0].store(target + offset);
  }
};

}  // namespace reel::detail
