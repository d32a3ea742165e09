#pragma once

#include <string>

#include "reel/tensor/tensor.h"

// Sampling images and volumes at any places. A place is (x, y) or (x, y, z), each from -1 to 1 across the input.
namespace reel {

struct GridSampleOptions {
  std::string mode = "bilinear";       ///< or "nearest"; or "bicubic", for images only
  std::string padding_mode = "zeros";  ///< or "border" or "reflection"
  bool align_corners = false;          ///< whether ±1 are the centres of the outer pixels, and not their outer edges
};

/// `input` [batch, channels, height, width] at the places in `grid` [batch, rows, columns, 2], as
/// [batch, channels, rows, columns]. Volumes have one more dimension in each.
[[nodiscard]] Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options = {});

struct AffineGridOptions {
  bool align_corners = false;
};

/// The grid with which grid_sample applies the affine maps `theta`, [batch, 2, 3] or [batch, 3, 4], to give `size`.
[[nodiscard]] Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options = {});

}  // namespace reel
