#pragma once

#include "reel/backend/cuda/overlap.cuh"
#include "reel/ops/pool/pool.kernel.h"
#include "reel/ops/window/cuda/fused_store.cuh"

namespace reel::detail {

/// One thread for each N neighbours of the target.
template <class T, int N, class Int, class Code, int Pass, class Window, class StoreFunction>
__global__ void pool(PoolShape shape, int64_t items, const T* __restrict__ source, T* __restrict__ target,
                     Code* __restrict__ codes, StoreSides sides) {
  constexpr PoolWindow window = Window::value();
  constexpr auto pass = PoolPass(Pass);
  const Pooling<T, N, Int, Code> pooling(window, shape);
  overlap_launch();
  const auto item = thread_number<Int>();
  if (item >= items) return;
  pooling.template compute<pass>(item, pooling.locate(pass, item), source, target, codes,
                                 FusedStore<T, StoreFunction>{sides});
}

}  // namespace reel::detail
