#pragma once

#include "reel/ops/random/distributions.h"

// Uniform and Bernoulli. Parameters broadcast, and one outside its range throws: on the GPU, at the next
// synchronization.
namespace reel::distributions {

/// On [low, high).
class Uniform {
 public:
  Uniform(const TensorOrScalar& low, const TensorOrScalar& high);

  [[nodiscard]] const Shape& batch_shape() const { return low_.shape(); }
  [[nodiscard]] const Tensor& low() const { return low_; }
  [[nodiscard]] const Tensor& high() const { return high_; }
  [[nodiscard]] Tensor mean() const { return low_.lerp(high_, 0.5); }
  [[nodiscard]] Tensor variance() const { return high_.sub(low_).square().div(12); }

  [[nodiscard]] Tensor sample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor rsample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  /// −∞ outside the range.
  [[nodiscard]] Tensor log_prob(const Tensor& value) const;
  [[nodiscard]] Tensor cdf(const Tensor& value) const;
  [[nodiscard]] Tensor entropy() const { return high_.sub(low_).log(); }

 private:
  Tensor low_;
  Tensor high_;
};

/// Give one of the two.
struct BernoulliOptions {
  Tensor probs{};
  Tensor logits{};
};

class Bernoulli {
 public:
  /// `Bernoulli({.logits = scores})`
  explicit Bernoulli(const BernoulliOptions& options);

  [[nodiscard]] const Shape& batch_shape() const { return logits_.shape(); }
  [[nodiscard]] Tensor probs() const { return probs_.defined() ? probs_ : logits_.sigmoid(); }
  [[nodiscard]] const Tensor& logits() const { return logits_; }
  [[nodiscard]] Tensor mean() const { return probs(); }
  [[nodiscard]] Tensor variance() const;

  /// 0 or 1, in the parameter's dtype.
  [[nodiscard]] Tensor sample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  /// Minus the binary cross entropy, so `value` may lie between 0 and 1.
  [[nodiscard]] Tensor log_prob(const Tensor& value) const;
  [[nodiscard]] Tensor entropy() const;

 private:
  Tensor probs_;  ///< only if the distribution was made from them
  Tensor logits_;
};

[[nodiscard]] Tensor kl_divergence(const Uniform& p, const Uniform& q);
[[nodiscard]] Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);

}  // namespace reel::distributions
