#pragma once

#include <string>

#include "reel/tensor/tensor.h"

// p-norms of differences. The gradient of a distance of 0 is 0.
namespace reel {

struct DistOptions {
  double p = 2;
};

/// The p-norm of all of input − other.
[[nodiscard]] Tensor dist(const Tensor& input, const Tensor& other, const DistOptions& options = {});

struct PairwiseDistanceOptions {
  double p = 2;
  double eps = 1e-6;  ///< is added to each difference
  bool keepdim = false;
};

/// The distance along the last dimension, after broadcasting.
[[nodiscard]] Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, const PairwiseDistanceOptions& options = {});

struct CdistOptions {
  double p = 2;
  /// For p = 2 and more than 25 rows a matrix product is used, which is faster but loses small distances.
  /// "use_mm_for_euclid_dist" always uses it, and "donot_use_mm_for_euclid_dist" never.
  std::string compute_mode = "use_mm_for_euclid_dist_if_necessary";
};

/// The distance between each row of [..., m, width] and each of [..., n, width], as [..., m, n].
[[nodiscard]] Tensor cdist(const Tensor& x1, const Tensor& x2, const CdistOptions& options = {});
/// The upper triangle of cdist(input, input), row by row, for a matrix.
[[nodiscard]] Tensor pdist(const Tensor& input, const DistOptions& options = {});

/// Scales each slice along `dim` whose p-norm exceeds `maxnorm` to that norm.
[[nodiscard]] Tensor renorm(const Tensor& input, double p, int64_t dim, double maxnorm);

}  // namespace reel
