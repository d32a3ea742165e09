#pragma once

#include "reel/backend/cuda/overlap.cuh"
#include "reel/tensor/half.kernel.h"

namespace reel::detail {

/// A copy of a batch of matrices, which are read down their columns and written along their rows.
struct Transposition {
  static constexpr int tile = 64;
  static constexpr int threads = 256;

  const void* from;
  void* to;
  int64_t from_item_stride;
  int64_t from_column_stride;
  int64_t to_item_stride;
  int64_t to_row_stride;
  int32_t rows;
  int32_t columns;
};

#ifdef __CUDACC_RTC__
/// A block takes one tile through shared memory.
template <class From, class To>
__global__ void __launch_bounds__(Transposition::threads) transpose(const __grid_constant__ Transposition p) {
  constexpr int tile = Transposition::tile;
  constexpr int step = Transposition::threads / tile;
  overlap_launch();
  const uint32_t across = (p.columns - 1) / tile + 1;
  const uint32_t down = (p.rows - 1) / tile + 1;
  const int64_t item = blockIdx.x / across / down;
  const int64_t first_row = blockIdx.x / across % down * tile;
  const int64_t first_column = blockIdx.x % across * tile;
  const int along = threadIdx.x % tile;
  const int first_line = threadIdx.x / tile;

  const From* const from = static_cast<const From*>(p.from) + item * p.from_item_stride + first_row + along;
  From loaded[tile / step] = {};
  REEL_UNROLL
  for (int i = 0; i < tile / step; ++i) {
    const int64_t column = first_column + first_line + i * step;
    if (first_row + along < p.rows && column < p.columns) loaded[i] = from[column * p.from_column_stride];
  }
  // A line is an odd number of words, so a column lies in all the banks.
  __shared__ To lines[tile][tile + 4 / sizeof(To)];
  REEL_UNROLL
  for (int i = 0; i < tile / step; ++i) lines[along][first_line + i * step] = convert<To>(loaded[i]);
  __syncthreads();
  To* const to = static_cast<To*>(p.to) + item * p.to_item_stride + first_column + along;
  REEL_UNROLL
  for (int i = 0; i < tile / step; ++i) {
    const int64_t row = first_row + first_line + i * step;
    if (first_column + along < p.columns && row < p.rows)
      to[row * p.to_row_stride] = lines[first_line + i * step][along];
  }
}
#endif

}  // namespace reel::detail
