#pragma once

#include "reel/ops/random/distributions.h"

// The distributions that are made of gamma samples. rsample has a first derivative, by implicit differentiation of the
// distribution function (Figurnov et al., 2018); a second one by a concentration is NaN. A parameter that is not
// positive throws, as does log_prob of a value outside the support: on the GPU, at the next synchronization.
namespace reel::distributions {

class Gamma {
 public:
  Gamma(const TensorOrScalar& concentration, const TensorOrScalar& rate);

  [[nodiscard]] const Shape& batch_shape() const { return rate_.shape(); }
  [[nodiscard]] const Tensor& concentration() const { return concentration_; }
  [[nodiscard]] const Tensor& rate() const { return rate_; }
  [[nodiscard]] Tensor mean() const { return concentration_.div(rate_); }
  [[nodiscard]] Tensor variance() const { return mean().div(rate_); }

  [[nodiscard]] Tensor sample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor rsample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor log_prob(const Tensor& value) const;
  [[nodiscard]] Tensor cdf(const Tensor& value) const;
  [[nodiscard]] Tensor entropy() const;

 private:
  Tensor concentration_;
  Tensor rate_;
};

/// Over the last dimension of `concentration`.
class Dirichlet {
 public:
  explicit Dirichlet(const Tensor& concentration);

  [[nodiscard]] Shape batch_shape() const;
  [[nodiscard]] Shape event_shape() const { return {concentration_.size(-1)}; }
  [[nodiscard]] const Tensor& concentration() const { return concentration_; }
  [[nodiscard]] Tensor mean() const;
  [[nodiscard]] Tensor variance() const;

  [[nodiscard]] Tensor sample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor rsample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor log_prob(const Tensor& value) const;
  [[nodiscard]] Tensor entropy() const;

 private:
  Tensor concentration_;
};

class Beta {
 public:
  /// Often called alpha and beta.
  Beta(const TensorOrScalar& concentration1, const TensorOrScalar& concentration0);

  [[nodiscard]] Shape batch_shape() const { return pair_.batch_shape(); }
  [[nodiscard]] Tensor concentration1() const { return pair_.concentration().select(-1, 0); }
  [[nodiscard]] Tensor concentration0() const { return pair_.concentration().select(-1, 1); }
  [[nodiscard]] Tensor mean() const { return pair_.mean().select(-1, 0); }
  [[nodiscard]] Tensor variance() const { return pair_.variance().select(-1, 0); }

  [[nodiscard]] Tensor sample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor rsample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor log_prob(const Tensor& value) const;
  [[nodiscard]] Tensor entropy() const { return pair_.entropy(); }

 private:
  friend Tensor kl_divergence(const Beta& p, const Beta& q);
  Dirichlet pair_;  ///< of x and 1 − x
};

[[nodiscard]] Tensor kl_divergence(const Gamma& p, const Gamma& q);
[[nodiscard]] Tensor kl_divergence(const Dirichlet& p, const Dirichlet& q);
[[nodiscard]] Tensor kl_divergence(const Beta& p, const Beta& q);

}  // namespace reel::distributions
