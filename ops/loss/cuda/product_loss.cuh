#pragma once

#include "reel/backend/cuda/tile/hopper.cuh"
#include "reel/ops/loss/cuda/product_loss.kernel.h"

namespace reel::detail::tile {

template <class Machine>
__global__ void __launch_bounds__(threads) choose_shifts(const __grid_constant__ LossRows rows) {
  overlap_launch();
  RowOfLoss<Machine>(rows).choose_shift();
}

template <class Machine>
__global__ void __launch_bounds__(threads) finish_losses(const __grid_constant__ LossRows rows, bool is_repeat) {
  overlap_launch();
  if (!is_repeat || *LossScratch(rows.workspace, rows.rows).needs_repeat() != 0) RowOfLoss<Machine>(rows).finish();
}

}  // namespace reel::detail::tile
