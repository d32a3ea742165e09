#pragma once

#ifdef __CUDACC_RTC__
#include "reel/backend/cuda/overlap.cuh"
#endif
#include "reel/tensor/half.kernel.h"

namespace reel::detail {

/// The operands of a Float8Transposition.
struct Float8Tiles {
  static constexpr int side = 128;  ///< of a block's tile
  static constexpr int patch = 8;   ///< the side of a thread's part
  static constexpr int across = side / patch;
  static constexpr int threads = across * across;

  void* out;
  const void* in;
  const float* row_scales;
  const float* scale;
  void* untransposed;
  int64_t rows;
  int64_t columns;
};

#ifdef __CUDACC_RTC__
template <class T>
void widen_pair(uint16_t pair, float& low, float& high) {
#if __CUDA_ARCH__ >= 890
  if constexpr (!T::has_infinity) {
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    low = bits_as<Float16>(static_cast<uint16_t>(halves));
    high = bits_as<Float16>(static_cast<uint16_t>(halves >> 16));
    return;
  }
#endif
  low = bits_as<T>(static_cast<uint8_t>(pair));
  high = bits_as<T>(static_cast<uint8_t>(pair >> 8));
}

/// For values that do not overflow.
template <class T>
uint32_t narrowed_word(float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 890
  return T::saturated_pair(a, b) | uint32_t{T::saturated_pair(c, d)} << 16;
#else
  return T(a).bits | uint32_t{T(b).bits} << 8 | uint32_t{T(c).bits} << 16 | uint32_t{T(d).bits} << 24;
#endif
}

/// A thread turns its patch in registers. The patches change places through shared memory, so that both the loads and
/// the stores cover whole cache lines.
template <class T>
__global__ void __launch_bounds__(Float8Tiles::threads) transpose_float8(const __grid_constant__ Float8Tiles p) {
  constexpr int side = Float8Tiles::side;
  constexpr int patch = Float8Tiles::patch;
  constexpr int across = Float8Tiles::across;
  __shared__ uint2 turned[patch][across][across + 1];
  const int inner = threadIdx.x % across;
  const int outer = threadIdx.x / across;
  const auto tiles_in_row = static_cast<uint32_t>((p.columns + side - 1) / side);
  const int64_t top = int64_t{blockIdx.x / tiles_in_row} * side;
  const int64_t left = int64_t{blockIdx.x % tiles_in_row} * side;
  overlap_launch();

  if (const int64_t row = top + outer * patch, column = left + inner * patch; row < p.rows && column < p.columns) {
    uint2 bytes[patch];
    REEL_UNROLL
    for (int i = 0; i < patch; ++i)
      bytes[i] = *reinterpret_cast<const uint2*>(static_cast<const uint8_t*>(p.in) + (row + i) * p.columns + column);
    const float per_scale = 1 / *p.scale;
    float ratios[patch];
    REEL_UNROLL
    for (int i = 0; i < patch; ++i) ratios[i] = p.row_scales != nullptr ? p.row_scales[row + i] * per_scale : 1;
    float x[patch][patch];
    REEL_UNROLL
    for (int i = 0; i < patch; ++i) {
      REEL_UNROLL
      for (int j = 0; j < patch; j += 2) {
        widen_pair<T>(static_cast<uint16_t>((j < 4 ? bytes[i].x : bytes[i].y) >> (j % 4 * 8)), x[i][j], x[i][j + 1]);
        x[i][j] *= ratios[i];
        x[i][j + 1] *= ratios[i];
      }
      if (p.untransposed == nullptr) continue;
      *reinterpret_cast<uint2*>(static_cast<uint8_t*>(p.untransposed) + (row + i) * p.columns + column) = {
          narrowed_word<T>(x[i][0], x[i][1], x[i][2], x[i][3]), narrowed_word<T>(x[i][4], x[i][5], x[i][6], x[i][7])};
    }
    REEL_UNROLL
    for (int j = 0; j < patch; ++j) {
      turned[j][inner][outer] = uint2{narrowed_word<T>(x[0][j], x[1][j], x[2][j], x[3][j]),
                                      narrowed_word<T>(x[4][j], x[5][j], x[6][j], x[7][j])};
    }
  }
  __syncthreads();
  if (const int64_t row = top + inner * patch, column = left + outer * patch; row < p.rows && column < p.columns) {
    REEL_UNROLL
    for (int j = 0; j < patch; ++j)
      *reinterpret_cast<uint2*>(static_cast<uint8_t*>(p.out) + (column + j) * p.rows + row) = turned[j][outer][inner];
  }
}
#endif

}  // namespace reel::detail
