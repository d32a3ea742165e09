#pragma once

#include <array>
#include <cstdint>

// The two inner loops of the CPU's convolution, for float and double.
namespace reel::detail::cpu {

/// How many channels are computed at once: two of this CPU's vector registers.
template <class T>
int64_t panel_width();

/// A matrix product whose left factor is read through two tables of offsets, and so is never built:
///
///   result[r][i] = start[r][i] + Σ_s left[row_offsets[r] + step_offsets[s]] · panel[s][i]
///
/// Rows of `panel` and `result` are panel_width() long.
template <class T>
struct PanelProduct {
  const T* left;
  const int64_t* row_offsets;
  int64_t rows;
  const int64_t* step_offsets;
  int64_t steps;
  const T* panel;
  const T* start;
  int64_t start_stride;  ///< 0 starts every row from the same values
  T* result;
  bool depthwise;  ///< column i reads `left + i`
};

template <class T>
void multiply(const PanelProduct<T>& product);

/// Sizes or strides of four dimensions of positions, and then the channels.
using Box = std::array<int64_t, 5>;

/// Copies a box of elements. It is fastest when the last positions or the channels are contiguous on each side.
template <class T>
void copy_box(const T* source, const Box& source_strides, T* target, const Box& target_strides, Box size);

}  // namespace reel::detail::cpu
