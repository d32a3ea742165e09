#pragma once

#include "reel/ops/lrn/lrn.kernel.h"
#include "reel/ops/window/cuda/fused_store.cuh"

namespace reel::detail {

/// One thread for each run of channels.
template <class T, class Int, bool whole_runs, int size, bool is_backward, class StoreFunction>
__global__ void local_response_norm(LrnProblem problem, int64_t items, const T* __restrict__ input,
                                    T* __restrict__ result, const T* __restrict__ gradient, StoreSides sides) {
  const auto item = thread_number<Int>();
  if (item >= items) return;
  const LrnRun<T, Int, whole_runs> run(problem, size, item);
  const FusedStore<T, StoreFunction> store{sides};
  if constexpr (is_backward) {
    run.backward(input, gradient, result, store);
  } else {
    run.forward(input, result, store);
  }
}

}  // namespace reel::detail
