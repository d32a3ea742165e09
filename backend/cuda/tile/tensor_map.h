#pragma once

#include <array>

#include "reel/backend/cuda/tile/problem.kernel.h"
#include "reel/tensor/dtype.h"

// The operands of the tile kernel, as the copy engine reads them. Addresses and strides are multiples of 16 bytes.
namespace reel::detail::tile {

/// [lines, taps, length], with strides in elements.
struct Lines {
  int64_t count;
  int64_t stride;
  int64_t length;
  int64_t taps = 1;
  int64_t tap_stride = length;
};

/// [count, height, width, channels], with strides in elements. Neighbouring pixels may overlap.
struct Images {
  int64_t count;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t pixel_stride = channels;
  int64_t row_stride = width * channels;
};

/// [batch, heads, rows, width], whose last stride is 1.
struct Heads {
  std::array<int64_t, 4> sizes;
  std::array<int64_t, 4> strides;
};

/// A box is `box_rows` rows of one head, and line_bytes wide.
TensorMap map_of(const void* address, DType dtype, const Heads& heads, int box_rows);
/// A box is one tap of `box_lines` lines, and line_bytes wide. float32 is rounded to TF32 on the way.
TensorMap map_of(const void* address, DType dtype, const Lines& lines, int box_lines);
/// A box is one tap of the patches of `box_lines` outputs.
TensorMap map_of(const void* address, DType dtype, const Images& images, const Problem& problem, int box_lines);

/// Whether the copy engine can walk the patches along that dimension of size `size`.
bool can_slide(const Slide& slide, int64_t size);

}  // namespace reel::detail::tile
