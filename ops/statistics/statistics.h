#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "reel/tensor/tensor.h"

// Descriptive statistics. ops/reduce/reduce.h says why some forms are templates.
namespace reel {

/// sum and mean of the elements that are not NaN.
[[nodiscard]] Tensor nansum(const Tensor& input, const Dims& dims, const SumOptions& options);
[[nodiscard]] Tensor nansum(const Tensor& input, const SumOptions& options = {});
template <class = void>
[[nodiscard]] Tensor nansum(const Tensor& input, const Dims& dims) {
  return nansum(input, dims, {});
}
[[nodiscard]] Tensor nanmean(const Tensor& input, const Dims& dims, const SumOptions& options);
[[nodiscard]] Tensor nanmean(const Tensor& input, const SumOptions& options = {});
template <class = void>
[[nodiscard]] Tensor nanmean(const Tensor& input, const Dims& dims) {
  return nanmean(input, dims, {});
}

struct MinAndMax {
  Tensor min;
  Tensor max;

  operator std::tuple<Tensor&, Tensor&>() { return {min, max}; }
};

/// amin and amax from one pass over the input.
[[nodiscard]] MinAndMax aminmax(const Tensor& input, const Dims& dims, const KeepdimOptions& options);
[[nodiscard]] MinAndMax aminmax(const Tensor& input, const KeepdimOptions& options = {});
template <class = void>
[[nodiscard]] MinAndMax aminmax(const Tensor& input, const Dims& dims) {
  return aminmax(input, dims, {});
}

struct StdAndMean {
  Tensor std;
  Tensor mean;

  operator std::tuple<Tensor&, Tensor&>() { return {std, mean}; }
};

[[nodiscard]] StdAndMean std_mean(const Tensor& input, const Dims& dims, const VarianceOptions& options);
[[nodiscard]] StdAndMean std_mean(const Tensor& input, const VarianceOptions& options = {});
template <class = void>
[[nodiscard]] StdAndMean std_mean(const Tensor& input, const Dims& dims) {
  return std_mean(input, dims, {});
}

struct QuantileOptions {
  std::optional<int64_t> dim{};  ///< none flattens the input
  bool keepdim = false;
  std::string interpolation = "linear";  ///< or "lower", "higher", "midpoint" or "nearest"
};

/// The value below which the share `q` of the elements lies. A vector `q` adds a leading dimension to the result.
/// quantile gives NaN if there is one; nanquantile passes over them.
[[nodiscard]] Tensor quantile(const Tensor& input, const TensorOrScalar& q, const QuantileOptions& options = {});
[[nodiscard]] Tensor nanquantile(const Tensor& input, const TensorOrScalar& q, const QuantileOptions& options = {});

struct HistcOptions {
  int64_t bins = 100;
  double min = 0;  ///< if the two are equal, the range is that of the data
  double max = 0;
};

/// How many elements fall in each of equal bins, in the input's dtype. NaN and those outside the range are not counted.
[[nodiscard]] Tensor histc(const Tensor& input, const HistcOptions& options = {});

struct CovOptions {
  double correction = 1;
  Tensor fweights{};  ///< how often each observation occurred
  Tensor aweights{};  ///< how much each counts
};

/// The covariances, and Pearson's correlations, of the rows of [variables, observations]. One variable gives a number.
[[nodiscard]] Tensor cov(const Tensor& input, const CovOptions& options = {});
[[nodiscard]] Tensor corrcoef(const Tensor& input);

}  // namespace reel
