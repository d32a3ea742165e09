#pragma once

#include "reel/backend/cuda/store_ports.kernel.h"
#ifdef __CUDACC_RTC__
#include "reel/ops/linear/cuda/element_store.cuh"
#include "reel/ops/linear/cuda/fragments.cuh"
#endif

namespace reel::detail {

/// result[rows, columns] = a @ b + bias in TF32, which holds the half types exactly. It is so small that the waits for
/// memory take all the time, so warps load straight into registers, and share the depth to wait only once.
struct SmallProduct {
  static constexpr int warps = 16;
  static constexpr int threads = 32 * warps;
  static constexpr int tile = 16;  ///< a warp's rows, its columns, and the depth of one step
  static constexpr int batch = 4;  ///< steps in flight

  /// `a`, or `b` transposed.
  struct Factor {
    const void* data;
    int32_t leading;
    int32_t count;  ///< of rows or columns
  };

  Factor a;
  Factor b;
  const void* bias;
  void* row_sums;  ///< of `a`, if they are wanted
  int32_t depth;
  StorePorts ports;
};

#ifdef __CUDACC_RTC__
/// A thread's part of one step of a factor: four neighbours along the depth, in each of two neighbouring rows.
template <class T, bool IsAlongDepth, bool HasVectors>
class SmallFragment {
 public:
  void load(const SmallProduct::Factor& factor, int row, int depth, int end) {
    REEL_UNROLL
    for (int i = 0; i < lines; ++i) {
      const int line = (IsAlongDepth ? row : depth) + i;
      const int first = IsAlongDepth ? depth : row;
      const int count = line < (IsAlongDepth ? factor.count : end) ? (IsAlongDepth ? end : factor.count) - first : 0;
      const T* const from = static_cast<const T*>(factor.data) + int64_t{line} * factor.leading + first;
      if (!HasVectors) packs_[i].load(from, 1, count);
      if (HasVectors && count > 0) packs_[i].load_aligned(from, 8 / lines);
    }
  }

  float at(int row, int depth) const { return IsAlongDepth ? packs_[row].get(depth) : packs_[depth].get(row); }

 private:
  static constexpr int lines = IsAlongDepth ? 2 : 4;

  Pack<T, 8 / lines> packs_[lines] = {};
};

/// `Slices` warps share a tile, and take turns along its depth. A and B are SmallFragments.
template <class Result, class A, class B, int Slices, class Epilogue>
__global__ void __launch_bounds__(SmallProduct::threads, 1) small_product(const __grid_constant__ SmallProduct p) {
  constexpr int tile = SmallProduct::tile;
  constexpr int block_columns = SmallProduct::warps / Slices * tile;
  constexpr int elements = tile * block_columns;
  overlap_launch();
  const int warp = threadIdx.x / 32;
  const int within = threadIdx.x % 32 / 4 * 2;
  const int quarter = threadIdx.x % 4;
  const int first_row = blockIdx.x * tile;
  const int first_column = blockIdx.y * block_columns;
  const auto element = [&](int round) {
    const uint32_t i = round * SmallProduct::threads + threadIdx.x;
    const int row = first_row + i / block_columns;
    const int column = first_column + i % block_columns;
    return ElementStore<Result, Epilogue>(i < elements && row < p.a.count && column < p.b.count, p.ports, p.bias, row,
                                          column);
  };
  static_assert(elements <= 4 * SmallProduct::threads);
  const ElementStore<Result, Epilogue> stores[] = {element(0), element(1), element(2), element(3)};

  float sums[2][4] = {};
  float row_sums[2] = {};
  for (int first = warp % Slices * tile; first < p.depth; first += SmallProduct::batch * Slices * tile) {
    A a[SmallProduct::batch];
    B b[SmallProduct::batch];
    REEL_UNROLL
    for (int step = 0; step < SmallProduct::batch; ++step) {
      const int depth = first + step * Slices * tile + 4 * quarter;
      a[step].load(p.a, first_row + within, depth, p.depth);
      b[step].load(p.b, first_column + warp / Slices * tile + within, depth, p.depth);
    }
    __syncwarp();  // Else the compiler puts off each load until its use.
    REEL_UNROLL
    for (int i = 0; i < 2 * SmallProduct::batch; ++i) {
      const int depth = i % 2 * 2;
      const float left[] = {a[i / 2].at(0, depth), a[i / 2].at(1, depth), a[i / 2].at(0, depth + 1),
                            a[i / 2].at(1, depth + 1)};
      REEL_UNROLL
      for (int odd = 0; odd < 2; ++odd) {
        multiply_tf32_fragments(sums[odd], left, {b[i / 2].at(odd, depth), b[i / 2].at(odd, depth + 1)});
        row_sums[odd] += left[odd] + left[2 + odd];
      }
    }
  }

  // A row's sum is in four parts, after its columns.
  __shared__ float parts[SmallProduct::warps][tile][tile + 5];
  REEL_UNROLL
  for (int i = 0; i < 8; ++i) parts[warp][within + i / 2 % 2][4 * quarter + i % 2 * 2 + i / 4] = sums[i / 4][i % 4];
  REEL_UNROLL
  for (int odd = 0; odd < 2; ++odd) parts[warp][within + odd][tile + quarter] = row_sums[odd];
  __syncthreads();
  const auto sum_of_slices = [&](int first_warp, int row, int column) {
    float sum = 0;
    REEL_UNROLL
    for (int slice = 0; slice < Slices; ++slice) sum += parts[first_warp + slice][row][column];
    return sum;
  };
  REEL_UNROLL
  for (int round = 0; round * SmallProduct::threads < elements; ++round) {
    const uint32_t i = (round * SmallProduct::threads + threadIdx.x) % elements;
    stores[round].put(sum_of_slices(i % block_columns / tile * Slices, i / block_columns, i % tile));
  }
  if (p.row_sums != nullptr && blockIdx.y == 0 && threadIdx.x < tile && first_row + threadIdx.x < p.a.count) {
    float sum = 0;
    REEL_UNROLL
    for (int part = 0; part < 4; ++part) sum += sum_of_slices(0, threadIdx.x, tile + part);
    static_cast<Result*>(p.row_sums)[first_row + threadIdx.x] = convert<Result>(sum);
  }
}
#endif

}  // namespace reel::detail
