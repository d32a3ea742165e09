#include "reel/ops/distributions/simple.h"

#include "reel/ops/distributions/parameters.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/special/special.h"

namespace reel::distributions {

using namespace detail;

namespace {

Value log_sigmoid(Value x) { return where(x < 0, x, 0) - log1p(exp(where(x < 0, x, -x))); }

/// A term with no weight is 0 even if its logarithm is infinite.
Value weighted(Value weight, Value logarithm) { return weight * where(weight == 0 && isinf(logarithm), 0, logarithm); }

Value bernoulli_log_prob(Value x, Value logit) {
  return weighted(x, log_sigmoid(logit)) + weighted(1 - x, log_sigmoid(-logit));
}

}  // namespace

Uniform::Uniform(const TensorOrScalar& low, const TensorOrScalar& high) {
  std::tie(low_, high_) = parameter_pair("Uniform", low, high);
  require(low_ < high_, "Uniform: low must be less than high");
}

Tensor Uniform::sample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const NoGrad no_grad;
  return rsample(sample_shape, options);
}

Tensor Uniform::rsample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const Shape shape = shape_of_samples("Uniform::sample", sample_shape, low_);
  return low_.addcmul(high_ - low_, rand(shape, {options.generator, low_.dtype(), low_.device()}));
}

Tensor Uniform::log_prob(const Tensor& value) const {
  static const Formula formula("Uniform::log_prob", [](Value x, Value low, Value high) {
    return where(x >= low && x < high, -log(high - low), -INFINITY);
  });
  return in_full_precision(formula, {value, low_, high_});
}

Tensor Uniform::cdf(const Tensor& value) const {
  static const Formula formula("Uniform::cdf", [](Value x, Value low, Value high) {
    return where(x < low, 0, where(x > high, 1, (x - low) / (high - low)));
  });
  return in_full_precision(formula, {value, low_, high_});
}

Bernoulli::Bernoulli(const BernoulliOptions& options) : probs_(options.probs), logits_(options.logits) {
  if (probs_.defined() == logits_.defined()) fail("Bernoulli", "give either .probs or .logits");
  check_floating("Bernoulli", probs_.defined() ? "probs" : "logits", probs_.defined() ? probs_ : logits_);
  if (logits_.defined()) return;
  require((probs_ >= 0) & (probs_ <= 1), "Bernoulli: probs must lie in [0, 1]");
  // As in PyTorch, the bounds keep the logits and their gradients finite.
  logits_ = logit(probs_, {.eps = epsilon_of(probs_.dtype())});
}

Tensor Bernoulli::variance() const { return probs() * (1 - probs()); }

Tensor Bernoulli::sample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const NoGrad no_grad;
  return bernoulli(probs().expand(shape_of_samples("Bernoulli::sample", sample_shape, logits_)), options);
}

Tensor Bernoulli::log_prob(const Tensor& value) const {
  static const Formula formula("Bernoulli::log_prob",
                               [](Value x, Value logit) { return bernoulli_log_prob(x * 1.0, logit); });
  return in_full_precision(formula, {value, logits_});
}

Tensor Bernoulli::entropy() const { return -log_prob(probs()); }

Tensor kl_divergence(const Uniform& p, const Uniform& q) {
  static const Formula formula("kl_divergence", [](Value p_low, Value p_high, Value q_low, Value q_high) {
    return where(q_low > p_low || q_high < p_high, INFINITY, log((q_high - q_low) / (p_high - p_low)));
  });
  return in_full_precision(formula, {p.low(), p.high(), q.low(), q.high()});
}

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
  static const Formula formula("kl_divergence", [](Value p_prob, Value p_logit, Value q_prob, Value q_logit) {
    const Value is_impossible = (q_prob == 0 && p_prob != 0) || (q_prob == 1 && p_prob != 1);
    return where(is_impossible, INFINITY, bernoulli_log_prob(p_prob, p_logit) - bernoulli_log_prob(p_prob, q_logit));
  });
  return in_full_precision(formula, {p.probs(), p.logits(), q.probs(), q.logits()});
}

}  // namespace reel::distributions
