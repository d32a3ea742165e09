#pragma once

#include "reel/ops/random/random.h"

/// Probability distributions with tensors as parameters. log_prob, entropy and rsample are differentiable.
/// A sample's shape is `sample_shape` followed by batch_shape().
namespace reel::distributions {

class Normal {
 public:
  /// `loc` and `scale` broadcast. A scale that is not positive throws: on the GPU, at the next synchronization.
  Normal(const TensorOrScalar& loc, const TensorOrScalar& scale);

  [[nodiscard]] const Shape& batch_shape() const { return loc_.shape(); }
  [[nodiscard]] const Tensor& loc() const { return loc_; }
  [[nodiscard]] const Tensor& scale() const { return scale_; }
  [[nodiscard]] const Tensor& mean() const { return loc_; }
  [[nodiscard]] const Tensor& stddev() const { return scale_; }
  [[nodiscard]] Tensor variance() const { return scale_.square(); }

  [[nodiscard]] Tensor sample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  /// loc + scale · noise, through which gradients reach both.
  [[nodiscard]] Tensor rsample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor log_prob(const Tensor& value) const;
  [[nodiscard]] Tensor cdf(const Tensor& value) const;
  [[nodiscard]] Tensor entropy() const;

 private:
  Tensor loc_;
  Tensor scale_;
};

/// Give one of the two. The last dimension holds the categories, and need not be normalised.
struct CategoricalOptions {
  Tensor probs{};
  Tensor logits{};
};

class Categorical {
 public:
  /// `Categorical({.logits = scores})`
  explicit Categorical(const CategoricalOptions& options);

  [[nodiscard]] Shape batch_shape() const;
  /// Both are normalised.
  [[nodiscard]] Tensor probs() const { return probs_.defined() ? probs_ : logits_.exp(); }
  [[nodiscard]] const Tensor& logits() const { return logits_; }

  /// int64 categories.
  [[nodiscard]] Tensor sample(const Shape& sample_shape = {}, const GeneratorOptions& options = {}) const;
  [[nodiscard]] Tensor log_prob(const Tensor& value) const;
  [[nodiscard]] Tensor entropy() const;

 private:
  Tensor probs_;  ///< only if the distribution was made from them
  Tensor logits_;
};

/// KL(p ‖ q), for each member of the batch.
[[nodiscard]] Tensor kl_divergence(const Normal& p, const Normal& q);
[[nodiscard]] Tensor kl_divergence(const Categorical& p, const Categorical& q);

}  // namespace reel::distributions
