#include "reel/backend/cpu/direct_products.h"

#include "reel/backend/cpu/scratch.h"
#include "reel/backend/cpu/simd.h"
#include "reel/tensor/layout.h"

namespace reel::detail::cpu {
namespace {

constexpr int64_t width = lanes<float>;

/// Stores a tile of sums, whose first is that of `row` and `column`.
template <int rows, int vectors>
[[gnu::always_inline]] inline void finish(const DirectProduct& given, Floats (&sums)[rows][vectors], int64_t row,
                                          int64_t column, int64_t count) {
  const DirectProduct p = given;  // so that the compiler knows that no store changes it
  float* const c = p.c + row * p.c_leading + column;
  const auto each = [](const auto& body) REEL_INLINED { for_each_register<rows, vectors>(body); };
  const auto target = [&](int r, int v) REEL_INLINED { return c + r * p.c_leading + v * width; };
  if (p.alpha != 1) each([&](int r, int v) REEL_INLINED { sums[r][v] *= p.alpha; });
  if (p.beta != 0) each([&](int r, int v) REEL_INLINED { sums[r][v] += load(target(r, v), count) * p.beta; });
  if (p.bias != nullptr)
    each([&](int r, int v) REEL_INLINED { sums[r][v] += load(p.bias + column + v * width, count); });
  each([&](int r, int v) REEL_INLINED { store(target(r, v), sums[r][v], count); });
}

/// Tiles of `rows` × `vectors` sums in registers, from `row` down to `end`. A tile of one vector may be partial.
template <class B, int rows, int vectors>
[[gnu::noinline]] void outer_products(const DirectProduct& p, int64_t row, int64_t end, int64_t column) {
  const int64_t count = vectors == 1 ? p.n - column : width;
  // Each tile reads `p` again. Held in registers, its factors would crowd out the sums.
  for (; row < end; row += rows) {
    if (p.lookahead != nullptr)
      p.lookahead->step(static_cast<int64_t>(p.fetch_rate * (rows * vectors * width) / Lookahead::step_bytes) + 1);
    const float* a = p.a + row * p.a_row_stride;
    const B* b = static_cast<const B*>(p.b) + column;
    for_each_register<rows, vectors>(
        [&](int r, int v) REEL_INLINED { __builtin_prefetch(p.c + (row + r) * p.c_leading + column + v * width, 1); });
    Floats sums[rows][vectors] = {};
    for (int64_t term = 0; term < p.k; ++term, a += p.a_column_stride, b += p.b_leading) {
      Floats right[vectors];
      REEL_UNROLLED
      for (int v = 0; v < vectors; ++v) {
        right[v] = load(b + v * width, count);
        if (v * vector_bytes % 64 == 0) __builtin_prefetch(b + 8 * p.b_leading + v * width);
      }
      for_each_register<rows, vectors>([&](int r, int v)
                                           REEL_INLINED { sums[r][v] += a[r * p.a_row_stride] * right[v]; });
    }
    finish(p, sums, row, column, count);
  }
}

template <class B, int vectors>
void multiply_strip(const DirectProduct& p, int64_t column) {
  // Two tiles of four rows are quicker than one of six and one of two.
  int64_t row = p.m - (p.m % 6 == 2 && p.m > 2 ? 8 : p.m % 6);
  if (row > 0) outer_products<B, 6, vectors>(p, 0, row, column);
  if (const int64_t first = std::exchange(row, p.m - (p.m - row) % 4); first < row)
    outer_products<B, 4, vectors>(p, first, row, column);
  if (p.m - row >= 2) outer_products<B, 2, vectors>(p, row, row + 2, column);
  if (p.m % 2 == 1) outer_products<B, 1, vectors>(p, p.m - 1, p.m, column);
}

template <class B>
void by_rows(const DirectProduct& p) {
  int64_t column = 0;
  if constexpr (vector_registers == 32) {
    for (; column + 4 * width <= p.n; column += 4 * width) multiply_strip<B, 4>(p, column);
  }
  for (; column + 2 * width <= p.n; column += 2 * width) multiply_strip<B, 2>(p, column);
  for (; column < p.n; column += width) multiply_strip<B, 1>(p, column);
}

constexpr int dots = 4;

/// Lane i gets the sum of the lanes of vector i.
[[gnu::always_inline]] inline Floats sums_of_lanes(const Floats (&vectors)[dots]) {
  constexpr auto all = std::make_index_sequence<width>();
  const auto pair = [=](Floats a, Floats b) { return interleave<0>(a, b, all) + interleave<width / 2>(a, b, all); };
  Floats sums = pair(pair(vectors[0], vectors[2]), pair(vectors[1], vectors[3]));
  if constexpr (width >= 16) sums += exchange_lanes<8 % width>(sums, all);
  if constexpr (width >= 8) sums += exchange_lanes<4 % width>(sums, all);
  return sums;
}

/// A tile of `rows` × `dots` dot products.
template <class B, int rows>
[[gnu::noinline]] void inner_products(const DirectProduct& given, int64_t row, int64_t column) {
  const DirectProduct p = given;
  const float* a = p.a + row * p.a_row_stride;
  const B* columns[dots];
  REEL_UNROLLED
  for (int j = 0; j < dots; ++j) columns[j] = static_cast<const B*>(p.b) + std::min(column + j, p.n - 1) * p.b_leading;
  // The processor's own prefetching starts anew in each page, which is about a column of a weight.
  const int64_t ahead = column + 2 * dots <= p.n ? dots * p.b_leading : 0;
  Floats sums[rows][dots] = {};
  for_each_vector<float>(p.k, [&](int64_t term, auto count) __attribute__((always_inline)) {
    Floats right[dots];
    REEL_UNROLLED
    for (int j = 0; j < dots; ++j) {
      right[j] = load(columns[j] + term, count);
      __builtin_prefetch(columns[j] + term + ahead, 0, 2);
    }
    REEL_UNROLLED
    for (int r = 0; r < rows; ++r) {
      const Floats left = load(a + r * p.a_row_stride + term, count);
      REEL_UNROLLED
      for (int j = 0; j < dots; ++j) sums[r][j] += left * right[j];
    }
  });
  Floats totals[rows][1];
  REEL_UNROLLED
  for (int r = 0; r < rows; ++r) totals[r][0] = sums_of_lanes(sums[r]);
  finish(p, totals, row, column, std::min<int64_t>(dots, p.n - column));
}

template <class B>
void by_columns(const DirectProduct& p) {
  for (int64_t column = 0; column < p.n; column += dots) {
    int64_t row = 0;
    if constexpr (vector_registers == 32) {
      for (; row + 4 <= p.m; row += 4) inner_products<B, 4>(p, row, column);
    }
    for (; row + 2 <= p.m; row += 2) inner_products<B, 2>(p, row, column);
    if (row < p.m) inner_products<B, 1>(p, row, column);
  }
}

constexpr int64_t panel_width = (vector_registers == 32 ? 4 : 2) * width;
/// Each pass reads and writes all of c, so narrow panels are deep.
constexpr int64_t most_panel_depth = vector_registers == 32 ? 256 : 768;
/// So many rows of a go through all panels while they are in the cache.
constexpr int64_t band_rows = 48;
/// From so many columns on, even contiguous rows of a are worth copying.
constexpr int64_t least_columns_for_copy = 640;

/// Copies `depth` rows of b, from row `first` on, to [panel, depth, panel_width].
template <class B>
void pack_panels(const DirectProduct& p, bool has_contiguous_columns, int64_t first, int64_t depth, float* panels) {
  const B* b = static_cast<const B*>(p.b);
  if (has_contiguous_columns) {
    for (int64_t column = 0; column < p.n; column += panel_width) {
      transpose(b + column * p.b_leading + first, p.b_leading, panels + column * depth, panel_width,
                std::min(panel_width, p.n - column), depth);
    }
    return;
  }
  // Several rows at a time, since the places of one row in all panels may share a cache set.
  constexpr int64_t together = 8;
  const int64_t leading = p.b_leading;
  for (int64_t term = 0; term < depth; term += together) {
    const B* rows = b + (first + term) * leading;
    const int64_t height = std::min(together, depth - term);
    const int64_t ahead = term + 2 * together <= depth ? together * leading : 0;
    for_each_vector<float>(p.n, [=](int64_t column, auto count) REEL_INLINED {
      const int64_t within = column & (panel_width - 1);
      float* target = panels + (column - within) * depth + term * panel_width + within;
      for (int64_t r = 0; r < height; ++r) {
        __builtin_prefetch(rows + r * leading + column + ahead, 0, 2);
        store(target + r * panel_width, load(rows + r * leading + column, count));
      }
    });
  }
}

/// Copies the left factor to rows that are `pitch` apart, and so do not compete for the same cache sets.
void move_to_band(DirectProduct& p, float* band, int64_t pitch) {
  if (p.a_column_stride != 1) {
    transpose(p.a, p.a_column_stride, band, pitch, p.k, p.m);
  } else {
    for (int64_t r = 0; r < p.m; ++r) {
      const float* row = p.a + r * p.a_row_stride;
      const float* later = r + 4 < p.m ? row + 4 * p.a_row_stride : row;
      for_each_vector<float>(p.k, [=](int64_t term, auto count) REEL_INLINED {
        __builtin_prefetch(later + term, 0, 2);
        store(band + r * pitch + term, load(row + term, count));
      });
    }
  }
  p.a = band;
  p.a_row_stride = pitch;
  p.a_column_stride = 1;
}

void in_panels(const DirectProduct& p, bool b_has_contiguous_columns) {
  const DType dtype = p.b_dtype;
  const auto pack =
      dtype == float32 ? pack_panels<float> : (dtype == bfloat16 ? pack_panels<BFloat16> : pack_panels<Float16>);
  const int64_t step = round_up(ceil_div(p.k, ceil_div(p.k, most_panel_depth)), width);
  const Scratch<float> panels(step * round_up(p.n, panel_width), false);
  const int64_t band_pitch = round_up(step, 32) + 16;  // an odd number of cache lines
  const Scratch<float> band(band_rows * band_pitch, false);
  const bool copies_rows = p.a_column_stride != 1 || p.n >= least_columns_for_copy;
  for (int64_t term = 0; term < p.k; term += step) {
    const int64_t depth = std::min(step, p.k - term);
    pack(p, b_has_contiguous_columns, term, depth, panels.data());
    for (int64_t row = 0; row < p.m; row += band_rows) {
      DirectProduct part{.m = std::min(band_rows, p.m - row),
                         .k = depth,
                         .a = p.a + row * p.a_row_stride + term * p.a_column_stride,
                         .a_row_stride = p.a_row_stride,
                         .a_column_stride = p.a_column_stride,
                         .b_leading = panel_width,
                         .c_leading = p.c_leading,
                         .alpha = p.alpha,
                         .beta = term == 0 ? p.beta : 1};
      Lookahead next_band;
      if (copies_rows) {
        move_to_band(part, band.data(), band_pitch);
      } else if (p.a_row_stride == depth) {
        const int64_t bytes = part.m * depth * int64_t{sizeof(float)};
        next_band.expect(reinterpret_cast<const std::byte*>(part.a), bytes, bytes);
        part.lookahead = &next_band;
        part.fetch_rate = static_cast<float>(bytes) / static_cast<float>(part.m * p.n);
      }
      for (int64_t column = 0; column < p.n; column += panel_width) {
        part.n = std::min(panel_width, p.n - column);
        part.b = panels.data() + column * depth;
        part.c = p.c + row * p.c_leading + column;
        part.bias = p.bias != nullptr && term == 0 ? p.bias + column : nullptr;
        by_rows<float>(part);
      }
    }
  }
}

}  // namespace

template <Isa isa>
void multiply_in_panels(const DirectProduct& product, bool b_has_contiguous_columns) {
  in_panels(product, b_has_contiguous_columns);
}

template <Isa isa>
void multiply_by_rows(const DirectProduct& product) {
  const DType dtype = product.b_dtype;
  (dtype == float32 ? by_rows<float> : (dtype == bfloat16 ? by_rows<BFloat16> : by_rows<Float16>))(product);
}

template <Isa isa>
void multiply_by_columns(const DirectProduct& product) {
  const DType dtype = product.b_dtype;
  (dtype == float32 ? by_columns<float> : (dtype == bfloat16 ? by_columns<BFloat16> : by_columns<Float16>))(product);
}

template void multiply_in_panels<this_isa>(const DirectProduct&, bool);
template void multiply_by_rows<this_isa>(const DirectProduct&);
template void multiply_by_columns<this_isa>(const DirectProduct&);

}  // namespace reel::detail::cpu
