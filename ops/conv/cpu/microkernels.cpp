#include "reel/ops/conv/cpu/microkernels.h"

#include <algorithm>
#include <cstring>

namespace reel::detail::cpu {
namespace {

template <class T, int bytes>
struct VectorOf {
  using Type [[gnu::vector_size(bytes)]] = T;
};

// Six rows of two vectors keep twelve sums in flight, which hides the latency of two multiply-add units, and with the
// three operands they fill sixteen registers.
constexpr int tile_rows = 6;

template <class T, int bytes, bool depthwise>
[[gnu::always_inline]] inline void multiply_tile(const PanelProduct<T>& p, int64_t first_row) {
  using Vector = typename VectorOf<T, bytes>::Type;
  constexpr int64_t lanes = bytes / sizeof(T);
  const T* rows[tile_rows];
  Vector low[tile_rows] = {};
  Vector high[tile_rows] = {};
#pragma GCC unroll 6
  for (int r = 0; r < tile_rows; ++r) rows[r] = p.left + p.row_offsets[std::min(first_row + r, p.rows - 1)];

  const T* panel = p.panel;
#pragma GCC unroll 2
  for (int64_t step = 0; step < p.steps; ++step) {
    const int64_t offset = p.step_offsets[step];
    Vector right_low;
    Vector right_high;
    std::memcpy(&right_low, panel, bytes);
    std::memcpy(&right_high, panel + lanes, bytes);
    panel += 2 * lanes;
#pragma GCC unroll 6
    for (int r = 0; r < tile_rows; ++r) {
      if constexpr (depthwise) {
        Vector left;
        std::memcpy(&left, rows[r] + offset, bytes);
        low[r] += left * right_low;
        std::memcpy(&left, rows[r] + offset + lanes, bytes);
        high[r] += left * right_high;
      } else {
        low[r] += rows[r][offset] * right_low;
        high[r] += rows[r][offset] * right_high;
      }
    }
  }

#pragma GCC unroll 6
  for (int r = 0; r < tile_rows; ++r) {
    if (first_row + r >= p.rows) continue;
    const T* start = p.start + (first_row + r) * p.start_stride;
    T* result = p.result + (first_row + r) * 2 * lanes;
    Vector sum;
    std::memcpy(&sum, start, bytes);
    sum += low[r];
    std::memcpy(result, &sum, bytes);
    std::memcpy(&sum, start + lanes, bytes);
    sum += high[r];
    std::memcpy(result + lanes, &sum, bytes);
  }
}

// The product is a copy, so that the compiler knows that no store changes it.
template <class T, int bytes>
[[gnu::always_inline]] inline void multiply_with(const PanelProduct<T> product) {
  if (product.depthwise) {
    for (int64_t row = 0; row < product.rows; row += tile_rows) multiply_tile<T, bytes, true>(product, row);
  } else {
    for (int64_t row = 0; row < product.rows; row += tile_rows) multiply_tile<T, bytes, false>(product, row);
  }
}

#ifdef __x86_64__
template <class T>
[[gnu::target("avx2,fma")]] void multiply_avx2(const PanelProduct<T>& product) {
  multiply_with<T, 32>(product);
}

template <class T>
[[gnu::target("avx512f")]] void multiply_avx512(const PanelProduct<T>& product) {
  multiply_with<T, 64>(product);
}
#endif

int64_t vector_bytes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return 64;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 32;
#endif
  return 16;
}

template <class T>
[[gnu::always_inline]] inline void transpose_4x4(const T* source, int64_t source_pitch, T* target,
                                                 int64_t target_pitch) {
  using Row = typename VectorOf<T, 4 * sizeof(T)>::Type;
  Row rows[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(&rows[i], source + i * source_pitch, sizeof(Row));
  const Row left01 = __builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5);
  const Row left23 = __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5);
  const Row right01 = __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7);
  const Row right23 = __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7);
  rows[0] = __builtin_shufflevector(left01, left23, 0, 1, 4, 5);
  rows[1] = __builtin_shufflevector(left01, left23, 2, 3, 6, 7);
  rows[2] = __builtin_shufflevector(right01, right23, 0, 1, 4, 5);
  rows[3] = __builtin_shufflevector(right01, right23, 2, 3, 6, 7);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(target + i * target_pitch, &rows[i], sizeof(Row));
}

/// One side of a copy of a run of positions.
template <class T>
struct Side {
  T* data;
  int64_t position_stride;
  int64_t channel_stride;

  [[nodiscard]] T* at(int64_t position, int64_t channel) const {
    return data + position * position_stride + channel * channel_stride;
  }
};

// A last, partial block of four overlaps the one before it.
template <class T>
void transpose_run(Side<const T> source, Side<T> target, int64_t positions, int64_t channels) {
  const int64_t source_pitch = source.channel_stride == 1 ? source.position_stride : source.channel_stride;
  const int64_t target_pitch = source.channel_stride == 1 ? target.channel_stride : target.position_stride;
  for (int64_t block = 0; block < channels; block += 4) {
    const int64_t channel = std::min(block, channels - 4);
    const T* from = source.at(0, channel);
    T* to = target.at(0, channel);
    for (int64_t position = 0; position + 4 < positions; position += 4) {
      transpose_4x4(from, source_pitch, to, target_pitch);
      from += 4 * source.position_stride;
      to += 4 * target.position_stride;
    }
    transpose_4x4(source.at(positions - 4, channel), source_pitch, target.at(positions - 4, channel), target_pitch);
  }
}

template <class T>
void copy_run(Side<const T> source, Side<T> target, int64_t positions, int64_t channels) {
  const bool rows_match = source.channel_stride == 1 && target.channel_stride == 1;
  const bool crosswise = (source.channel_stride == 1 && target.position_stride == 1) ||
                         (source.position_stride == 1 && target.channel_stride == 1);
  if (rows_match && source.position_stride == channels && target.position_stride == channels) {
    std::copy_n(source.data, positions * channels, target.data);
  } else if (rows_match && channels % 8 == 0) {
    for (int64_t position = 0; position < positions; ++position) {
      const T* from = source.at(position, 0);
      T* to = target.at(position, 0);
      for (int64_t channel = 0; channel < channels; channel += 8)
        std::memcpy(to + channel, from + channel, 8 * sizeof(T));
    }
  } else if (!rows_match && crosswise && positions >= 4 && channels >= 4) {
    transpose_run(source, target, positions, channels);
  } else {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t position = 0; position < positions; ++position) {
        *target.at(position, channel) = *source.at(position, channel);
      }
    }
  }
}

}  // namespace

template <class T>
int64_t panel_width() {
  return 2 * vector_bytes() / static_cast<int64_t>(sizeof(T));
}

template <class T>
void multiply(const PanelProduct<T>& product) {
#ifdef __x86_64__
  if (vector_bytes() == 64) return multiply_avx512(product);
  if (vector_bytes() == 32) return multiply_avx2(product);
#endif
  multiply_with<T, 16>(product);
}

template <class T>
void copy_box(const T* source, const Box& source_strides, T* target, const Box& target_strides, Box size) {
  // Dimensions that continue the innermost one on both sides join its run.
  size_t inner = 3;
  while (inner > 0 && size[inner] == 1) --inner;
  int64_t run = 1;
  for (size_t d = inner + 1; d-- > 0;) {
    const bool continues =
        source_strides[d] == run * source_strides[inner] && target_strides[d] == run * target_strides[inner];
    if (size[d] != 1 && !continues) break;
    run *= size[d];
    size[d] = 1;
  }
  for (int64_t i = 0; i < size[0]; ++i) {
    for (int64_t j = 0; j < size[1]; ++j) {
      for (int64_t k = 0; k < size[2]; ++k) {
        const auto offset = [&](const Box& strides) { return i * strides[0] + j * strides[1] + k * strides[2]; };
        copy_run<T>({source + offset(source_strides), source_strides[inner], source_strides[4]},
                    {target + offset(target_strides), target_strides[inner], target_strides[4]}, run, size[4]);
      }
    }
  }
}

template int64_t panel_width<float>();
template int64_t panel_width<double>();
template void multiply(const PanelProduct<float>&);
template void multiply(const PanelProduct<double>&);
template void copy_box(const float*, const Box&, float*, const Box&, Box);
template void copy_box(const double*, const Box&, double*, const Box&, Box);

}  // namespace reel::detail::cpu
