#pragma once

#include "reel/tensor/half.kernel.h"

// The kernels that run before or after cuBLASLt's, within one plan. All are launched with 256 threads a block.
// A "line" is a run of neighbours in memory, and `leading` the distance from one to the next.
namespace reel::detail {

/// sums[blockIdx.y][i] = the sum of element i over this block's share of the lines. `Lanes` threads lie side by side
/// and load `Width` elements each. The order of the additions is fixed, so results repeat.
template <class In, class Out, int Lanes, int Width>
__global__ void __launch_bounds__(256)
    sum_lines(const In* input, int64_t lines, int64_t length, int64_t leading, Out* sums) {
  struct alignas(sizeof(In) * Width) Packet {
    In elements[Width];
  };
  constexpr int stack = 256 / Lanes;
  __shared__ Math<In> partial[stack][Lanes * Width + 1];
  const int lane = threadIdx.x % Lanes;
  const int level = threadIdx.x / Lanes;
  const int64_t first = int64_t{blockIdx.x} * Lanes * Width;

  Math<In> sum[Width] = {};
  if (const int64_t i = first + lane * Width; i < length) {
#pragma unroll 4
    for (int64_t line = int64_t{blockIdx.y} * stack + level; line < lines; line += int64_t{gridDim.y} * stack) {
      const Packet packet = *reinterpret_cast<const Packet*>(input + line * leading + i);
      REEL_UNROLL
      for (int w = 0; w < Width; ++w) sum[w] += static_cast<Math<In>>(packet.elements[w]);
    }
  }
  REEL_UNROLL
  for (int w = 0; w < Width; ++w) partial[level][lane * Width + w] = sum[w];
  __syncthreads();

  if (const int64_t i = first + threadIdx.x; threadIdx.x < Lanes * Width && i < length) {
    Math<In> total = 0;
    for (int from = 0; from < stack; ++from) total += partial[from][threadIdx.x];
    sums[blockIdx.y * length + i] = convert<Out>(total);
  }
}

/// Copies a matrix into one of another size: what does not fit is left out, and what is missing becomes 0.
template <class T>
__global__ void __launch_bounds__(256)
    copy_resized(const T* source, int64_t source_lines, int64_t source_length, int64_t source_leading, T* target,
                 int64_t lines, int64_t length, int64_t leading) {
  const int64_t i = int64_t{blockIdx.x} * 256 + threadIdx.x;
  if (i >= length) return;
#pragma unroll 4
  for (int64_t line = blockIdx.y; line < lines; line += gridDim.y) {
    const bool is_inside = line < source_lines && i < source_length;
    target[line * leading + i] = is_inside ? __ldg(source + line * source_leading + i) : T{0};
  }
}

/// Adds `bias` to every line of a batch of matrices.
template <class T>
__global__ void __launch_bounds__(256) add_bias(const T* bias, T* target, int64_t batch, int64_t batch_stride,
                                                int64_t lines, int64_t length, int64_t leading) {
  const int64_t i = int64_t{blockIdx.x} * 256 + threadIdx.x;
  if (i >= length) return;
  for (int64_t line = blockIdx.y; line < batch * lines; line += gridDim.y) {
    T& element = target[line / lines * batch_stride + line % lines * leading + i];
    element = convert<T>(static_cast<Math<T>>(element) + static_cast<Math<T>>(bias[i]));
  }
}

}  // namespace reel::detail
