#pragma once

#include <cstdint>

#include "reel/tensor/tensor.h"

namespace reel {

/// The running sums along `dim`. Integers and bools give int64, unless `dtype` says otherwise.
[[nodiscard]] Tensor cumsum(const Tensor& input, int64_t dim, const DTypeOptions& options = {});

/// The running products along `dim`. Its derivatives are exact where `input` has zeros too.
[[nodiscard]] Tensor cumprod(const Tensor& input, int64_t dim, const DTypeOptions& options = {});

/// log(cumsum(exp(input))), without overflow.
[[nodiscard]] Tensor logcumsumexp(const Tensor& input, int64_t dim);

/// The running extreme along `dim`, and its latest position, which gets the gradient. NaN propagates.
[[nodiscard]] ValuesAndIndices cummax(const Tensor& input, int64_t dim);
[[nodiscard]] ValuesAndIndices cummin(const Tensor& input, int64_t dim);

struct DiffOptions {
  int64_t n = 1;  ///< how often to take differences
  int64_t dim = -1;
  Tensor prepend{};  ///< joined to the input first
  Tensor append{};
};

/// Each entry minus the one before it.
[[nodiscard]] Tensor diff(const Tensor& input, const DiffOptions& options = {});

struct TrapezoidOptions {
  Tensor x{};                  ///< where `y` was sampled: a vector, or a tensor that broadcasts with `y`
  std::optional<double> dx{};  ///< the spacing if there is no `x`; 1 by default
  int64_t dim = -1;
};

/// The integral by the trapezoidal rule, and its running values.
[[nodiscard]] Tensor trapezoid(const Tensor& y, const TrapezoidOptions& options = {});
[[nodiscard]] Tensor cumulative_trapezoid(const Tensor& y, const TrapezoidOptions& options = {});

}  // namespace reel
