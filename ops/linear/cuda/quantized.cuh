#pragma once

#include "reel/backend/cuda/store_ports.kernel.h"
#ifdef __CUDACC_RTC__
#include "reel/ops/linear/cuda/element_store.cuh"
#endif

namespace reel::detail {

/// The operands of a QuantizedProduct.
struct QuantizedRows {
  static constexpr int warps = 8;
  static constexpr int block = 32;  ///< the weights of one column that a thread unpacks at a time
  static constexpr int bundle = 4;  ///< the columns of a thread, which share the work of loading the input

  const void* input;
  const void* codes;
  const void* scales;
  const void* bias;
  int32_t rows;
  int32_t columns;
  int32_t is_weight_constant;  ///< it may be read while earlier kernels still run
  StorePorts ports;
};

#ifdef __CUDACC_RTC__
struct BundleSums {
  float at[QuantizedRows::bundle];

  void merge(const BundleSums& other) {
    REEL_UNROLL
    for (int c = 0; c < QuantizedRows::bundle; ++c) at[c] += other.at[c];
  }
};

/// Weight `i` of a block, without its scale. Conversions are slow, so the code is put into the mantissa of 2^23.
template <int Bits>
float unpacked(const Pack<uint8_t, 4 * Bits>& block, int i) {
  const uint32_t word = Bits == 8 ? block.word[i / 4] : (block.word[i % 16 / 4] >> (i / 16 * 4)) & 0x0f0f0f0fU;
  return bits_as<float>(__byte_perm(word, 0x4b000000U, 0x7440 + i % 4)) - (0x1p23F + (1 << (Bits - 1)));
}

/// For float32, and GPUs before Ampere. `Slices` warps share a bundle of columns, and each of their threads takes whole
/// blocks. A thread block takes `Rows` rows.
template <class T, int Bits, int Rows, int Depth, int GroupSize, int Slices, class Epilogue>
__global__ void __launch_bounds__(32 * QuantizedRows::warps, Rows == 1 ? 4 : 2)
    quantized_rows(const __grid_constant__ QuantizedRows p) {
  constexpr int block = QuantizedRows::block;
  constexpr int bundle = QuantizedRows::bundle;
  constexpr int team = 32 * Slices;
  constexpr int blocks = Depth / block;
  constexpr int block_bytes = block * Bits / 8;
  const int own = threadIdx.x % team;
  const int first_column = (blockIdx.x * (QuantizedRows::warps / Slices) + threadIdx.x / team) * bundle;
  const int first_row = blockIdx.y * Rows;

  Pack<uint8_t, block_bytes> codes[bundle];
  BFloat16 scales[bundle];
  const auto load_weights = [&](int index) {
    REEL_UNROLL
    for (int c = 0; c < bundle; ++c) {
      const int64_t column = math::minimum(first_column + c, p.columns - 1);
      codes[c].stream_from(static_cast<const uint8_t*>(p.codes) + (column * blocks + index) * block_bytes);
      scales[c] = static_cast<const BFloat16*>(p.scales)[column * (Depth / GroupSize) + index / (GroupSize / block)];
    }
  };

  let_later_kernels_start();
  if (p.is_weight_constant == 0) await_earlier_kernels();
  if (own < blocks) load_weights(own);
  await_earlier_kernels();
  const int stored_row = first_row + own / bundle;
  const int stored_column = first_column + own % bundle;
  const ElementStore<T, Epilogue> result(own < Rows * bundle && stored_row < p.rows && stored_column < p.columns,
                                         p.ports, p.bias, stored_row, stored_column);
  const T* const input = static_cast<const T*>(p.input);

  BundleSums sums[Rows] = {};
#pragma unroll 1
  for (int first = 0; first < blocks && first + own < blocks; first += team) {
    const int index = first + own;
    if (first > 0) load_weights(index);
    BundleSums unscaled[Rows] = {};
    constexpr int run = 8;
    REEL_UNROLL
    for (int start = 0; start < block; start += run) {
      Pack<T, run> inputs[Rows];
      REEL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const int64_t row = math::minimum(first_row + r, p.rows - 1);
        inputs[r].load_aligned(input + row * Depth + index * block + start, run);
      }
      REEL_UNROLL
      for (int i = 0; i < run * bundle; ++i) {
        const float weight = unpacked<Bits>(codes[i % bundle], start + i / bundle);
        REEL_UNROLL
        for (int r = 0; r < Rows; ++r) unscaled[r].at[i % bundle] += float{inputs[r].get(i / bundle)} * weight;
      }
    }
    REEL_UNROLL
    for (int i = 0; i < Rows * bundle; ++i)
      sums[i / bundle].at[i % bundle] += unscaled[i / bundle].at[i % bundle] * float{scales[i % bundle]};
  }

  float sum = 0;
  REEL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    merge_across<team, 1, 32 * QuantizedRows::warps>(sums[r]);
    REEL_UNROLL
    for (int c = 0; c < bundle; ++c) sum = own == r * bundle + c ? sums[r].at[c] : sum;
  }
  result.put(sum);
}
#endif

}  // namespace reel::detail
