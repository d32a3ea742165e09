#include "reel/ops/random/distributions.h"

#include <cmath>
#include <numbers>

#include "reel/autograd/complex.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/creation/factory.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/reduce/reduction.h"
#include "reel/tensor/checks.h"

namespace reel::distributions {

using namespace detail;

namespace {

/// log(2π) / 2
constexpr double half_log_tau = 0.91893853320467274178;

Shape joined(Shape first, const Shape& second) {
  first.append(second.begin(), second.end());
  return first;
}

Tensor over_categories(const Formula& formula, const Inputs& inputs, const Shape& shape) {
  const Reduction reduction(formula.name(), shape, -1, false);
  return reduction.finish(apply(formula, inputs, reduction.rows(promoted_dtype(inputs))));
}

}  // namespace

Normal::Normal(const TensorOrScalar& loc, const TensorOrScalar& scale) {
  if (loc.is_tensor()) check_floating("Normal", "loc", loc.tensor());
  if (scale.is_tensor()) check_floating("Normal", "scale", scale.tensor());
  const auto as_tensor = [](const TensorOrScalar& parameter, const TensorOrScalar& other) {
    if (parameter.is_tensor()) return parameter.tensor();
    return other.is_tensor() ? other.tensor().new_full({}, parameter.scalar())
                             : full({}, parameter.scalar().to<double>());
  };
  loc_ = as_tensor(loc, scale);
  scale_ = as_tensor(scale, loc);
  check_same_device("Normal", {{"loc", loc_}, {"scale", scale_}});
  require(scale_.gt(0), "Normal: scale must be positive");
  const Shape shape = broadcast_shapes("Normal", loc_.shape(), scale_.shape());
  if (loc_.shape() != shape) loc_ = loc_.expand(shape);
  if (scale_.shape() != shape) scale_ = scale_.expand(shape);
}

Tensor Normal::sample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const NoGrad no_grad;
  return rsample(sample_shape, options);
}

Tensor Normal::rsample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const Shape shape = joined(sample_shape, batch_shape());
  check_shape("Normal::sample", shape);
  const Tensor noise = randn(shape, {options.generator, loc_.dtype(), loc_.device()});
  return loc_.addcmul(scale_, noise);
}

Tensor Normal::log_prob(const Tensor& value) const {
  static const Formula formula("Normal::log_prob", [](Value x, Value loc, Value scale) {
    return -0.5 * square((x - loc) / scale) - log(scale) - half_log_tau;
  });
  check_defined(formula.name(), "value", value);
  check_not_complex(formula.name(), "value", value);
  const Inputs inputs{value, loc_, scale_};
  return apply(formula, inputs, {.dtype = autocast_dtype(Precision::full, promoted_dtype(inputs))});
}

Tensor Normal::cdf(const Tensor& value) const {
  static const Formula formula("Normal::cdf", [](Value x, Value loc, Value scale) {
    return 0.5 * (1 + erf((x - loc) / (scale * std::numbers::sqrt2)));
  });
  return apply(formula, {value, loc_, scale_});
}

Tensor Normal::entropy() const { return scale_.log().add(0.5 + half_log_tau); }

Categorical::Categorical(const CategoricalOptions& options) {
  if (options.probs.defined() == options.logits.defined()) fail("Categorical", "give either .probs or .logits");
  const Tensor& given = options.probs.defined() ? options.probs : options.logits;
  const char* what = options.probs.defined() ? "probs" : "logits";
  check_floating("Categorical", what, given);
  if (given.dim() == 0 || given.size(-1) == 0) fail("Categorical", "{} {} has no categories", what, given.shape());
  if (options.logits.defined()) {
    logits_ = given.log_softmax(-1);
    return;
  }
  probs_ = given.div(given.sum(-1, {.keepdim = true}));
  require(given.ge(0).logical_and(probs_.isfinite()), "Categorical: probs must be finite, not negative and not all 0");
  // As in PyTorch, the bounds keep the logits and their gradients finite.
  logits_ = probs_.clamp(epsilon_of(probs_.dtype()), 1 - epsilon_of(probs_.dtype())).log();
}

Shape Categorical::batch_shape() const { return Shape(logits_.shape().begin(), logits_.shape().end() - 1); }

Tensor Categorical::sample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const Shape batch = batch_shape();
  const Shape shape = joined(sample_shape, batch);
  check_shape("Categorical::sample", shape);
  if (shape.numel() == 0) return logits_.new_empty(shape, {.dtype = int64});
  const NoGrad no_grad;
  const Tensor rows = probs().reshape({batch.numel(), -1});
  return multinomial(rows, sample_shape.numel(), {true, options.generator}).t().reshape(shape);
}

Tensor Categorical::log_prob(const Tensor& value) const {
  check_defined("Categorical::log_prob", "value", value);
  const Shape shape = broadcast_shapes("Categorical::log_prob", value.shape(), batch_shape());
  return logits_.expand(joined(shape, {-1})).gather(-1, value.to(int64).expand(shape).unsqueeze(-1)).squeeze(-1);
}

Tensor Categorical::entropy() const {
  static const Formula formula("Categorical::entropy",
                               [](Value p, Value log_p) { return -sum_of(p * where(isinf(log_p), 0, log_p)); });
  return over_categories(formula, {probs(), logits_}, logits_.shape());
}

Tensor kl_divergence(const Normal& p, const Normal& q) {
  static const Formula formula("kl_divergence", [](Value p_loc, Value p_scale, Value q_loc, Value q_scale) {
    const Value ratio = p_scale / q_scale;
    return 0.5 * (square(ratio) + square((p_loc - q_loc) / q_scale) - 1) - log(ratio);
  });
  return apply(formula, {p.loc(), p.scale(), q.loc(), q.scale()});
}

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
  static const Formula formula("kl_divergence", [](Value p_prob, Value p_log, Value q_prob, Value q_log) {
    const Value gap = where(p_prob == 0 || q_prob == 0, 0, p_log - q_log);
    return sum_of(where(p_prob != 0 && q_prob == 0, INFINITY, p_prob * gap));
  });
  if (p.logits().size(-1) != q.logits().size(-1)) {
    fail(formula.name(), "p has {} categories, but q has {}", p.logits().size(-1), q.logits().size(-1));
  }
  return over_categories(formula, {p.probs(), p.logits(), q.probs(), q.logits()},
                         broadcast_shapes(formula.name(), p.logits().shape(), q.logits().shape()));
}

}  // namespace reel::distributions
