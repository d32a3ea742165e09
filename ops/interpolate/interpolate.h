#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "reel/ops/window/sizes.h"
#include "reel/tensor/tensor.h"

namespace reel {

/// One factor for every spatial dimension, or one for each: `2`, `{0.5, 1.5}`.
class ScaleFactors : public detail::SmallVector<double, 3> {
 public:
  using SmallVector::SmallVector;
  ScaleFactors() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  ScaleFactors(T factor) : SmallVector{static_cast<double>(factor)} {}
};

/// Give either `size` or `scale_factor`.
struct InterpolateOptions {
  Sizes size{};
  ScaleFactors scale_factor{};
  /// Or "nearest-exact" or "area"; or, by the number of spatial dimensions, "linear", "bilinear", "bicubic" or
  /// "trilinear".
  std::string mode = "nearest";
  /// For the last four modes: lines up the centres of the corner elements rather than their outer edges.
  std::optional<bool> align_corners{};
  /// Places the samples by the ratio of the sizes, after rounding, rather than by `scale_factor` itself.
  bool recompute_scale_factor = false;
  /// For "bilinear" and "bicubic": widens the filter when shrinking, as Pillow does.
  bool antialias = false;
};

/// Resizes the one to three spatial dimensions of `input` [batch, channels, *size], and keeps a channels-last layout.
/// Integer images are rounded, and clamped to their dtype's range.
[[nodiscard]] Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

}  // namespace reel
