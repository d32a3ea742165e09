#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "reel/ops/window/sizes.h"
#include "reel/tensor/tensor.h"

// Every pool takes [batch, channels, *size] or [channels, *size], and keeps a channels-last layout.
namespace reel {

struct MaxPoolOptions {
  Sizes stride{};     ///< the kernel's size by default
  Sizes padding = 0;  ///< at most half of the kernel's size
  Sizes dilation = 1;
  bool ceil_mode = false;  ///< keeps a last window that passes the end
};

/// The largest element of each window. NaN counts as largest, and the first of equal elements gets the gradient.
[[nodiscard]] Tensor max_pool1d(const Tensor& input, const Sizes& kernel_size, const MaxPoolOptions& options = {});
[[nodiscard]] Tensor max_pool2d(const Tensor& input, const Sizes& kernel_size, const MaxPoolOptions& options = {});
[[nodiscard]] Tensor max_pool3d(const Tensor& input, const Sizes& kernel_size, const MaxPoolOptions& options = {});

/// Also each maximum's row-major position among the spatial dimensions, as int64.
[[nodiscard]] ValuesAndIndices max_pool1d_with_indices(const Tensor& input, const Sizes& kernel_size,
                                                       const MaxPoolOptions& options = {});
[[nodiscard]] ValuesAndIndices max_pool2d_with_indices(const Tensor& input, const Sizes& kernel_size,
                                                       const MaxPoolOptions& options = {});
[[nodiscard]] ValuesAndIndices max_pool3d_with_indices(const Tensor& input, const Sizes& kernel_size,
                                                       const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  Sizes stride{};     ///< the kernel's size by default
  Sizes padding = 0;  ///< at most half of the kernel's size
  bool ceil_mode = false;
  bool count_include_pad = true;              ///< whether the padding's zeros count towards the divisor
  std::optional<int64_t> divisor_override{};  ///< divides every sum by this instead
};

/// The mean of each window.
[[nodiscard]] Tensor avg_pool1d(const Tensor& input, const Sizes& kernel_size, const AvgPoolOptions& options = {});
[[nodiscard]] Tensor avg_pool2d(const Tensor& input, const Sizes& kernel_size, const AvgPoolOptions& options = {});
[[nodiscard]] Tensor avg_pool3d(const Tensor& input, const Sizes& kernel_size, const AvgPoolOptions& options = {});

struct LpPoolOptions {
  Sizes stride{};  ///< the kernel's size by default
  bool ceil_mode = false;
};

/// The sum of x^norm_type over each window, to the power 1 / norm_type.
[[nodiscard]] Tensor lp_pool1d(const Tensor& input, double norm_type, const Sizes& kernel_size,
                               const LpPoolOptions& options = {});
[[nodiscard]] Tensor lp_pool2d(const Tensor& input, double norm_type, const Sizes& kernel_size,
                               const LpPoolOptions& options = {});
[[nodiscard]] Tensor lp_pool3d(const Tensor& input, double norm_type, const Sizes& kernel_size,
                               const LpPoolOptions& options = {});

struct MaxUnpoolOptions {
  Sizes stride{};  ///< the kernel's size by default
  Sizes padding = 0;
  Shape output_size{};  ///< the spatial sizes or the whole shape, where the pool's input was not the smallest possible
};

/// Zeros, with each element of `input` at the place that the pool's `indices` give.
[[nodiscard]] Tensor max_unpool1d(const Tensor& input, const Tensor& indices, const Sizes& kernel_size,
                                  const MaxUnpoolOptions& options = {});
[[nodiscard]] Tensor max_unpool2d(const Tensor& input, const Tensor& indices, const Sizes& kernel_size,
                                  const MaxUnpoolOptions& options = {});
[[nodiscard]] Tensor max_unpool3d(const Tensor& input, const Tensor& indices, const Sizes& kernel_size,
                                  const MaxUnpoolOptions& options = {});

/// The spatial size of an adaptive pool's result: `1`, `{5, 7}`, or `{5, std::nullopt}` to keep a dimension as it is.
class OutputSize : public detail::SmallVector<std::optional<int64_t>, 3> {
 public:
  template <std::integral T>
  OutputSize(T size) : SmallVector{static_cast<int64_t>(size)} {}
  OutputSize(std::initializer_list<std::optional<int64_t>> sizes) : SmallVector(sizes) {}
  OutputSize(const Shape& sizes) : SmallVector(sizes.begin(), sizes.end()) {}
};

/// Pools with the windows that give `output_size`: number i of n spans [⌊i · size / n⌋, ⌈(i + 1) · size / n⌉).
[[nodiscard]] Tensor adaptive_avg_pool1d(const Tensor& input, const OutputSize& output_size);
[[nodiscard]] Tensor adaptive_avg_pool2d(const Tensor& input, const OutputSize& output_size);
[[nodiscard]] Tensor adaptive_avg_pool3d(const Tensor& input, const OutputSize& output_size);
[[nodiscard]] Tensor adaptive_max_pool1d(const Tensor& input, const OutputSize& output_size);
[[nodiscard]] Tensor adaptive_max_pool2d(const Tensor& input, const OutputSize& output_size);
[[nodiscard]] Tensor adaptive_max_pool3d(const Tensor& input, const OutputSize& output_size);
[[nodiscard]] ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& input, const OutputSize& output_size);
[[nodiscard]] ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& input, const OutputSize& output_size);
[[nodiscard]] ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& input, const OutputSize& output_size);

}  // namespace reel
