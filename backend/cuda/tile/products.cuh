#pragma once

#include "reel/backend/cuda/tile/hopper.cuh"
#include "reel/backend/cuda/tile/product.kernel.h"
#include "reel/backend/cuda/tile/split.kernel.h"

namespace reel::detail::tile {

template <class Setup, class Epilogue, template <class, class> class Transform>
__global__ void __launch_bounds__(threads, 1)
    tile_product(const __grid_constant__ Array<TensorMap, 2 * Setup::terms> maps,
                 const __grid_constant__ Problem problem) {
  let_later_kernels_start();
  Block<Hopper, Setup, Epilogue, Transform>(problem).run(maps.at);
}

template <class Setup, class Epilogue, template <class, class> class Transform>
__global__ void __cluster_dims__(2) __launch_bounds__(threads, 1)
    paired_tile_product(const __grid_constant__ Array<TensorMap, 2 * Setup::terms> maps,
                        const __grid_constant__ Problem problem) {
  let_later_kernels_start();
  Block<Hopper, Setup, Epilogue, Transform>(problem).run(maps.at);
}

template <class Setup>
__global__ void __launch_bounds__(threads, 1)
    split_product(const __grid_constant__ Array<TensorMap, 2 * Setup::terms> maps,
                  const __grid_constant__ Problem problem) {
  let_later_kernels_start();
  SplitBlock<Hopper, Setup>(problem).run(maps.at[0], maps.at[1]);
}

}  // namespace reel::detail::tile
