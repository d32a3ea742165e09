#pragma once

#include "reel/ops/random/distributions.h"

namespace reel::distributions {

/// Give one of the three, as [..., n, n].
struct MultivariateNormalOptions {
  Tensor covariance_matrix{};
  Tensor precision_matrix{};
  Tensor scale_tril{};  ///< the covariance's Cholesky factor, which is the cheapest; only its lower triangle is read
};

/// Over the last dimension of `loc`. A matrix that is not positive definite throws: on the GPU, at the next
/// synchronization.
class MultivariateNormal {
 public:
  MultivariateNormal(const Tensor& loc, const MultivariateNormalOptions& options);

  [[nodiscard]] Shape batch_shape() const;
  [[nodiscard]] Shape event_shape() const { return {loc_.size(-1)}; }
  [[nodiscard]] const Tensor& loc() const { return loc_; }
  [[nodiscard]] const Tensor& mean() const { return loc_; }
  /// These keep the batch of the given matrix.
  [[nodiscard]] const Tensor& scale_tril() const { return scale_tril_; }
  [[nodiscard]] Tensor covariance_matrix() const;
  [[nodiscard]] Tensor precision_matrix() const;
  [[nodiscard]] Tensor variance() const;

  [[nodiscard]] Tensor sample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor rsample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor log_prob(const Tensor& value) const;
  [[nodiscard]] Tensor entropy() const;

 private:
  Tensor loc_;
  Tensor scale_tril_;
};

[[nodiscard]] Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q);

}  // namespace reel::distributions
