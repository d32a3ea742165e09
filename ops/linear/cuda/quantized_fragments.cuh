#pragma once

#include "reel/ops/linear/cuda/fragments.cuh"
#include "reel/ops/linear/cuda/quantized.cuh"

namespace reel::detail {

/// Bits [shift, shift + 4) of each half of `word`, less `Zero` and times 2^`Power`, as a pair of a half type. The bits
/// go into the mantissa of a power of two, which is then subtracted.
template <class T, int Zero, int Power>
uint32_t nibble_pair(uint32_t word, int shift) {
  constexpr bool is_brain = same_type<T, BFloat16>;
  constexpr uint32_t power = (is_brain ? 0x4300 + (Power << 7) : 0x6400 + (Power << 10)) * 0x10001U;
  constexpr uint32_t one = (is_brain ? 0x3f80 : 0x3c00) * 0x10001U;
  constexpr uint32_t offset = (power + Zero * 0x10001U) | 0x80008000U;
  return multiply_add_pairs<T>(insert_nibbles(word >> shift, power), one, offset);
}

/// Adds a block of two columns times the inputs. A byte is two weights, or with 8 bits two parts of one.
template <class T, int Bits>
void multiply_codes(float (&sums)[4], const Pack<uint8_t, 4 * Bits> (&codes)[2], const uint32_t* inputs) {
  REEL_UNROLL
  for (int w = 0; w < Bits; ++w) {
    uint32_t low[2][2];
    uint32_t high[2][2];
    REEL_UNROLL
    for (int i = 0; i < 4; ++i) {
      low[i / 2][i % 2] = nibble_pair < T, Bits == 4 ? 8 : 0, 0 > (codes[i / 2].word[w], i % 2 * 8);
      high[i / 2][i % 2] = nibble_pair<T, 8, Bits - 4>(codes[i / 2].word[w], i % 2 * 8 + 4);
    }
    multiply_fragments<T>(sums, low[0], low[1], inputs + 2 * w);
    multiply_fragments<T>(sums, high[0], high[1], inputs + 2 * w + (Bits == 4 ? 8 : 0));
  }
}

/// The half types on tensor cores, which takes less than half the instructions. A thread block takes 16 columns,
/// and a warp `Rounds` times four blocks of them at once. The four threads that share a column have different scales,
/// so each gets its own sums: of the eight columns of inputs, two have only its block, in two rows, and else zeros.
template <class T, int Bits, int Rows, int Depth, int GroupSize, int Warps, int Rounds, class Epilogue>
__global__ void __launch_bounds__(32 * Warps) quantized_fragments(const __grid_constant__ QuantizedRows p) {
  constexpr int block = QuantizedRows::block;
  constexpr int blocks = Depth / block;
  constexpr int block_bytes = block * Bits / 8;
  constexpr int span = 4 * Rounds;
  constexpr int row_pairs = (Rows + 1) / 2;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int first_column = blockIdx.x * 16;
  const int first_row = blockIdx.y * Rows;

  Pack<uint8_t, block_bytes> codes[Rounds][2];
  BFloat16 scales[Rounds][2];
  const auto load_weights = [&](int first) {
    REEL_UNROLL
    for (int i = 0; i < 2 * Rounds; ++i) {
      const int64_t column = math::minimum(first_column + lane / 4 + i % 2 * 8, p.columns - 1);
      const int wanted = first + i / 2 * 4 + lane % 4;
      const int index = blocks % (Warps * span) == 0 ? wanted : math::minimum(wanted, blocks - 1);
      codes[i / 2][i % 2].stream_from(static_cast<const uint8_t*>(p.codes) + (column * blocks + index) * block_bytes);
      scales[i / 2][i % 2] =
          static_cast<const BFloat16*>(p.scales)[column * (Depth / GroupSize) + index / (GroupSize / block)];
    }
  };

  let_later_kernels_start();
  if (p.is_weight_constant == 0) await_earlier_kernels();
  load_weights(warp * span);
  await_earlier_kernels();

  // In the order of the nibbles: of four neighbours, the first and third make a word.
  __shared__ uint4 inputs[Warps][Rows][4 * span];
  const auto stage_inputs = [&](int first) {
    __syncwarp();
    REEL_UNROLL
    for (int i = 0; i < Rows * span / 8; ++i) {
      const int chunk = i / Rows * 32 + lane;
      const int64_t row = math::minimum(first_row + i % Rows, p.rows - 1);
      uint4 words{};
      if (blocks % (Warps * span) == 0 || first + chunk / 4 < blocks)
        words = reinterpret_cast<const uint4*>(static_cast<const T*>(p.input) + row * Depth)[4 * first + chunk];
      inputs[warp][i % Rows][chunk] = {__byte_perm(words.x, words.y, 0x5410), __byte_perm(words.x, words.y, 0x7632),
                                       __byte_perm(words.z, words.w, 0x5410), __byte_perm(words.z, words.w, 0x7632)};
    }
    __syncwarp();
  };
  const int stored_row = first_row + threadIdx.x / 16;
  const int stored_column = first_column + threadIdx.x % 16;
  const ElementStore<T, Epilogue> result(threadIdx.x < 16 * Rows && stored_row < p.rows && stored_column < p.columns,
                                         p.ports, p.bias, stored_row, stored_column);

  float totals[row_pairs][4] = {};
#pragma unroll 1
  for (int start = 0; start < blocks; start += Warps * span) {
    if (start > 0) load_weights(start + warp * span);
    stage_inputs(start + warp * span);
    REEL_UNROLL
    for (int i = 0; i < Rounds * row_pairs; ++i) {
      const int round = i / row_pairs;
      const int row = i % row_pairs * 2 + lane / 4 % 2;
      Pack<T, block> own{};
      if (lane / 8 == lane % 4 && row < Rows)
        own.load_aligned(reinterpret_cast<const T*>(&inputs[warp][row][16 * round + lane % 4 * 4]), block);
      float sums[4] = {};
      multiply_codes<T, Bits>(sums, codes[round], own.word);
      REEL_UNROLL
      for (int s = 0; s < 4; ++s) totals[i % row_pairs][s] += sums[s] * float{scales[round][s / 2]};
    }
  }

  __shared__ float parts[Warps][16 * Rows];
  REEL_UNROLL
  for (int i = 0; i < 2 * Rows; ++i) {
    const int row = i / 2;
    Total<SumOf, float> total{totals[row / 2][i % 2 * 2 + row % 2]};
    merge_across<4, 1, 32 * Warps>(total);
    parts[warp][16 * row + i % 2 * 8 + lane / 4] = total.result();
  }
  __syncthreads();
  if (threadIdx.x >= 16 * Rows) return;
  float sum = 0;
  REEL_UNROLL
  for (const float* part : parts) sum += part[threadIdx.x];
  result.put(sum);
}

}  // namespace reel::detail
