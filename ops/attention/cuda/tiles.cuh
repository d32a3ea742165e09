#pragma once

#include "reel/backend/cuda/tile/hopper.cuh"
#include "reel/ops/attention/cuda/tile_backward.kernel.h"
#include "reel/ops/attention/cuda/tile_forward.kernel.h"

namespace reel::detail::tile {

template <template <class, class> class Pass, class Setup>
__global__ void __launch_bounds__(threads, 1) attend(const __grid_constant__ Array<TensorMap, Attention::operands> maps,
                                                     const __grid_constant__ Attention problem) {
  let_later_kernels_start();
  Pass<Hopper, Setup>(problem).run(maps.at);
}

}  // namespace reel::detail::tile
