#include "reel/ops/linear/cpu/quantized.h"

#include "reel/backend/cpu/simd.h"

namespace reel::detail::cpu {
namespace {

constexpr int64_t width = lanes<float>;
constexpr int64_t half_block = quantized_block / 2;
using Codes = Vector<int32_t>;

[[gnu::always_inline]] inline Codes load_bytes(const uint8_t* source) {
#if REEL_VECTOR_BYTES == 64
  return std::bit_cast<Codes>(
      _mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128(reinterpret_cast<const __m128i*>(source))));
#elif REEL_VECTOR_BYTES == 32
  return std::bit_cast<Codes>(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(source))));
#else
  return __builtin_convertvector((read_lanes<Vector<uint8_t, width>>(source, width)), Codes);
#endif
}

/// The weights whose codes are the low bits of these lanes.
template <int bits>
[[gnu::always_inline]] inline Floats decoded(Codes codes, Floats scale) {
  constexpr float zero = 1 << (bits - 1);
#if REEL_VECTOR_BYTES == 64
  // All sixteen values fit in a register, where one instruction looks them up.
  if constexpr (bits == 4)
    return _mm512_maskz_permutexvar_ps(0xffff, std::bit_cast<__m512i>(codes), (lane_numbers<Floats>() - zero) * scale);
#endif
  return __builtin_convertvector(bits == 4 ? codes & 15 : codes, Floats) * scale - zero * scale;
}

/// A tile of `rows` × `columns` results. Each weight is unpacked once, in a register, for all the rows.
template <int bits, int rows, int columns>
[[gnu::noinline]] void multiply_tile(const QuantizedOperands& p, int64_t row, int64_t column) {
  const int64_t k = p.shape.k;
  const int64_t group_size = p.shape.group_size;
  const int64_t pitch = k * bits / 8;
  const int64_t groups = k / group_size;
  const float* input = p.input + row * k;
  const uint8_t* codes = p.codes + column * pitch;
  const BFloat16* scales = p.scales + column * groups;
  Floats sums[columns][rows][2] = {};
  Floats scale[columns] = {};
  for (int64_t term = 0, next_group = 0; term < k; term += quantized_block, codes += quantized_block * bits / 8) {
    if (term == next_group) {
      REEL_UNROLLED
      for (int c = 0; c < columns; ++c) scale[c] = splat<float>(scales[c * groups]);
      ++scales;
      next_group += group_size;
    }
    REEL_UNROLLED
    for (int c = 0; c < columns; ++c) {
      __builtin_prefetch(codes + (c + columns) * pitch, 0, 2);  // for the next tile
      REEL_UNROLLED
      for (int64_t i = 0; i < half_block; i += width) {
        const Codes bytes = load_bytes(codes + c * pitch + i);
        const Codes halves[] = {bytes, bits == 4 ? bytes >> 4 : load_bytes(codes + c * pitch + half_block + i)};
        REEL_UNROLLED
        for (int h = 0; h < 2; ++h) {
          const Floats weights = decoded<bits>(halves[h], scale[c]);
          REEL_UNROLLED
          for (int r = 0; r < rows; ++r) sums[c][r][h] += load(input + r * k + term + h * half_block + i) * weights;
        }
      }
    }
  }
  REEL_UNROLLED
  for (int c = 0; c < columns; ++c) {
    const float bias = p.bias != nullptr ? p.bias[column + c] : 0;
    REEL_UNROLLED
    for (int r = 0; r < rows; ++r)
      p.out[(row + r) * p.shape.n + column + c] = sum_of_lanes(sums[c][r][0] + sums[c][r][1]) + bias;
  }
}

template <int bits>
void multiply(const QuantizedOperands& p, int64_t first, int64_t end) {
  int64_t column = first;
  // A single row has too few sums to hide the latency of adding, so it takes several columns at once.
  constexpr int together = vector_registers / 8;
  for (; p.shape.m == 1 && column + together <= end; column += together) multiply_tile<bits, 1, together>(p, 0, column);
  for (; column < end; ++column) {
    int64_t row = 0;
    for (; row + 4 <= p.shape.m; row += 4) multiply_tile<bits, 4, 1>(p, row, column);
    for (; row + 2 <= p.shape.m; row += 2) multiply_tile<bits, 2, 1>(p, row, column);
    if (row < p.shape.m) multiply_tile<bits, 1, 1>(p, row, column);
  }
}

}  // namespace

template <Isa isa>
void multiply_quantized(const QuantizedOperands& product, int64_t first, int64_t end) {
  (product.shape.bits == 4 ? multiply<4> : multiply<8>)(product, first, end);
}

template void multiply_quantized<this_isa>(const QuantizedOperands&, int64_t, int64_t);

}  // namespace reel::detail::cpu
