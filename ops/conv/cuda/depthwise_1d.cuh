#pragma once

#include "reel/backend/cuda/overlap.cuh"
#include "reel/tensor/half.kernel.h"

namespace reel::detail {

/// A depthwise convolution along contiguous sequences, with stride 1. A warp takes one segment of one channel, and
/// reads each tap's elements from the L1 cache.
struct Depthwise1d {
  static constexpr int warps = 8;
  static constexpr int per_lane = 8;
  static constexpr int segment = 32 * per_lane;

  const void* source;  ///< what the taps slide over
  const void* factor;  ///< the weights or, for their gradient, that of the output
  const void* bias;
  void* result;  ///< the weights' gradient is in float32 parts, as [batch, segments, channels, taps]
  int32_t batch;
  int32_t channels;
  int32_t source_length;
  int32_t length;  ///< of what is cut into segments
  int32_t taps;
  int32_t first_tap;  ///< how far ahead of an element it reads
  int32_t tap_step;

  [[nodiscard]] constexpr int segments() const { return (length + segment - 1) / segment; }
  [[nodiscard]] constexpr int all_warps() const { return batch * channels * segments(); }
};

#ifdef __CUDACC_RTC__
template <class T>
struct Segment {
  explicit Segment(const Depthwise1d& problem) : p(problem) {}

  [[nodiscard]] int position(int i) const { return number % p.segments() * Depthwise1d::segment + 32 * i + lane; }
  /// What that tap reads for this thread's element number `i`.
  [[nodiscard]] float tapped(int i, int tap) const {
    const int at = position(i) + p.first_tap + tap * p.tap_step;
    return static_cast<uint32_t>(at) < static_cast<uint32_t>(p.source_length) ? float{source[at]} : 0;
  }

  const Depthwise1d& p;
  int lane = threadIdx.x % 32;
  int number = blockIdx.x * Depthwise1d::warps + threadIdx.x / 32;
  int sequence = number / p.segments();
  int channel = sequence % p.channels;
  const T* source = static_cast<const T*>(p.source) + int64_t{sequence} * p.source_length;
};

/// The forward pass, or the input's gradient.
template <class T>
__global__ void __launch_bounds__(32 * Depthwise1d::warps) depthwise_1d(const __grid_constant__ Depthwise1d p) {
  overlap_launch();
  const Segment<T> own(p);
  if (own.number >= p.all_warps()) return;
  float sums[Depthwise1d::per_lane] = {};
  for (int tap = 0; tap < p.taps; ++tap) {
    const float weight = static_cast<const T*>(p.factor)[own.channel * p.taps + tap];
    REEL_UNROLL
    for (int i = 0; i < Depthwise1d::per_lane; ++i) sums[i] += weight * own.tapped(i, tap);
  }
  const float bias = p.bias != nullptr ? float{static_cast<const T*>(p.bias)[own.channel]} : 0;
  T* const result = static_cast<T*>(p.result) + int64_t{own.sequence} * p.length;
  REEL_UNROLL
  for (int i = 0; i < Depthwise1d::per_lane; ++i) {
    if (own.position(i) < p.length) result[own.position(i)] = convert<T>(sums[i] + bias);
  }
}

template <class T>
__global__ void __launch_bounds__(32 * Depthwise1d::warps)
    depthwise_1d_weight_gradient(const __grid_constant__ Depthwise1d p) {
  overlap_launch();
  const Segment<T> own(p);
  if (own.number >= p.all_warps()) return;
  const T* const out_grad = static_cast<const T*>(p.factor) + int64_t{own.sequence} * p.length;
  float grads[Depthwise1d::per_lane];
  REEL_UNROLL
  for (int i = 0; i < Depthwise1d::per_lane; ++i)
    grads[i] = own.position(i) < p.length ? float{out_grad[own.position(i)]} : 0;
  const int64_t part = own.sequence / p.channels * p.segments() + own.number % p.segments();
  for (int tap = 0; tap < p.taps; ++tap) {
    float sum = 0;
    REEL_UNROLL
    for (int i = 0; i < Depthwise1d::per_lane; ++i)
      sum += own.position(i) < p.length ? grads[i] * own.tapped(i, tap) : 0;
    REEL_UNROLL
    for (int distance = 16; distance > 0; distance /= 2)
      sum += bits_as<float>(__shfl_xor_sync(~0U, bits_as<uint32_t>(sum), distance));
    if (own.lane == 0) static_cast<float*>(p.result)[(part * p.channels + own.channel) * p.taps + tap] = sum;
  }
}
#endif

}  // namespace reel::detail
