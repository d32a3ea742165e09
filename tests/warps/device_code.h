// Lets the host compile the device code that follows it. The instructions are as the PTX manual has them.
#pragma once
// Device code has nvcc's warnings, not the host compiler's.
#pragma GCC system_header

#include "emulator.h"
// What has a form of its own for the host comes first.
#include "reel/backend/cuda/terms.cuh"
#include "reel/backend/portable/reduce.kernel.h"
#include "reel/runtime/argument.kernel.h"

#define __CUDACC_RTC__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ thread_local
#define threadIdx reel::testing::warps::place().thread
#define blockIdx reel::testing::warps::place().block
#define gridDim reel::testing::warps::place().blocks
#define __syncthreads reel::testing::warps::sync_block
#define __syncwarp reel::testing::warps::sync_warp

namespace reel::detail {

// Under UBSan, a load of these that a GPU would refuse is an error too.
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

/// The dynamic shared memory of chain.cuh.
inline __shared__ uint4 staged_weights[4096];

inline uint4 __ldcs(const uint4* from) { return *from; }
inline void __stcs(uint4* to, uint4 value) { *to = value; }
inline void prefetch_to_l2(const void* /*address*/) {}

// None of these kernels calls them.
uint32_t __umulhi(uint32_t a, uint32_t b);
uint32_t __activemask();
uint32_t atomicOr(uint32_t* word, uint32_t bits);
uint32_t atomicAnd(uint32_t* word, uint32_t bits);

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t choices) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= ((uint64_t{high} << 32 | low) >> (choices >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}

inline uint32_t __shfl_xor_sync(uint32_t /*lanes*/, uint32_t word, int distance) {
  return testing::warps::gather_lanes({word})[threadIdx.x % 32 ^ distance][0];
}

template <class T>
float half_of(uint32_t pair, int half) {
  return bits_as<T>(static_cast<uint16_t>(pair >> 16 * half));
}

inline uint32_t insert_nibbles(uint32_t word, uint32_t bits) { return (word & 0x000f000fU) | bits; }

template <class T>
uint32_t multiply_add_pairs(uint32_t pair, uint32_t factors, uint32_t addends) {
  const auto of = [&](int half) {
    return half_of<T>(pair, half) * half_of<T>(factors, half) + half_of<T>(addends, half);
  };
  return rounded_pair<T>(of(0), of(1));
}

/// mma.m16n8k16. Four lanes share the depth of two rows of a, and of one column of b.
template <class T>
void multiply_fragments(float (&sums)[4], const uint32_t* upper, const uint32_t* lower, const uint32_t* b) {
  const auto lanes = testing::warps::gather_lanes({upper[0], upper[1], lower[0], lower[1], b[0], b[1]});
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    const int column = lane % 4 * 2 + i % 2;
    for (int depth = 0; depth < 16; ++depth) {
      const int holder = depth % 8 / 2;
      sums[i] += half_of<T>(lanes[lane / 4 * 4 + holder][i / 2 * 2 + depth / 8], depth % 2) *
                 half_of<T>(lanes[4 * column + holder][4 + depth / 8], depth % 2);
    }
  }
}

/// mma.m16n8k8, without the rounding to TF32.
inline void multiply_tf32_fragments(float (&sums)[4], const float (&a)[4], const float (&b)[2]) {
  const auto lanes =
      testing::warps::gather_lanes(bits_as<testing::warps::Registers>(std::array{a[0], a[1], a[2], a[3], b[0], b[1]}));
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    for (int depth = 0; depth < 8; ++depth) {
      sums[i] += bits_as<float>(lanes[lane / 4 * 4 + depth % 4][depth / 4 * 2 + i / 2]) *
                 bits_as<float>(lanes[4 * (lane % 4 * 2 + i % 2) + depth % 4][4 + depth / 4]);
    }
  }
}

}  // namespace reel::detail
