#include "reel/ops/distributions/gamma.h"

#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/composite.h"
#include "reel/ops/distributions/gamma.kernel.h"
#include "reel/ops/distributions/parameters.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/reduce/reduction.h"

namespace reel::distributions {

using namespace detail;

namespace {

/// The logarithms of standard gamma samples, in float64 and on the tape.
Tensor log_gamma_samples(const char* op, const Tensor& concentration, const Shape& sample_shape,
                         const GeneratorOptions& options) {
  static const Formula attach(
      "gamma_sample", [](Value /*a*/, Value log_x) { return log_x; },
      [](Value a, Value log_x, Value /*y*/, Value grad) {
        // Where x underflows, only the first term of the series is left.
        const Value x = exp(maximum(log_x, -600));
        return grad * where(log_x < -600, (1 / a + digamma(a) - log_x) / a, gamma_quantile_slope(a, x) / x);
      });
  const Shape shape = shape_of_samples(op, sample_shape, concentration);
  const Tensor shapes = concentration.to(float64);
  const Tensor samples = allocate({shape.numel()}, float64, concentration.device());
  const RandomDraw words = draw(options.generator);
  launch_kernel({op, samples.numel(), 200}, SampleLogGamma{}, shapes.detach().expand(shape).contiguous().flatten(),
                samples, words.seed, words.offset);
  return apply(attach, {shapes, samples.view(shape)});
}

double smallest_normal(DType dtype) { return std::ldexp(1.0, 2 - (1 << (info_of(dtype).exponent_bits - 1))); }

/// (a − 1) log(x), which is 0 for a = 1 even at x = 0.
Value power_term(Value a, Value x) { return (a - 1) * log(where(a == 1 && x == 0, 1, x)); }

Tensor over_events(const Formula& formula, const Tensor& first, const Tensor& second) {
  if (first.dim() == 0 || first.size(-1) != second.size(-1)) {
    fail(formula.name(), "{} and {} must agree in the last dimension", first.shape(), second.shape());
  }
  const Reduction events(formula.name(), broadcast_shapes(formula.name(), first.shape(), second.shape()), -1, false);
  const DType dtype = autocast_dtype(Precision::full, promoted_dtype({first, second}));
  return events.finish(apply(formula, {first, second}, events.rows(dtype)));
}

Tensor beta_pairs(const TensorOrScalar& concentration1, const TensorOrScalar& concentration0) {
  const auto [first, second] = parameter_pair("Beta", concentration1, concentration0);
  require((first > 0) & (second > 0), "Beta: the concentrations must be positive");
  return stack({first, second}, -1);
}

}  // namespace

Gamma::Gamma(const TensorOrScalar& concentration, const TensorOrScalar& rate) {
  std::tie(concentration_, rate_) = parameter_pair("Gamma", concentration, rate);
  require((concentration_ > 0) & (rate_ > 0), "Gamma: concentration and rate must be positive");
}

Tensor Gamma::sample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const NoGrad no_grad;
  return rsample(sample_shape, options);
}

Tensor Gamma::rsample(const Shape& sample_shape, const GeneratorOptions& options) const {
  static const Formula scaled("Gamma::sample",
                              [](Value log_x, Value rate, Value least) { return maximum(exp(log_x) / rate, least); });
  const Tensor logarithms = log_gamma_samples(scaled.name(), concentration_, sample_shape, options);
  return apply(scaled, {logarithms, rate_, smallest_normal(rate_.dtype())},
               {.dtype = float64, .outputs = {{.dtype = rate_.dtype()}}});
}

Tensor Gamma::log_prob(const Tensor& value) const {
  static const Formula formula("Gamma::log_prob", [](Value x, Value a, Value rate) {
    return a * log(rate) + power_term(a, x) - rate * x - lgamma(a);
  });
  Tensor result = in_full_precision(formula, {value, concentration_, rate_});
  require(value >= 0, "Gamma::log_prob: value must not be negative");
  return result;
}

Tensor Gamma::cdf(const Tensor& value) const {
  static const Formula formula("Gamma::cdf", [](Value x, Value a, Value rate) { return igamma(a, rate * relu(x)); });
  return in_full_precision(formula, {value, concentration_, rate_});
}

Tensor Gamma::entropy() const {
  static const Formula formula("Gamma::entropy",
                               [](Value a, Value rate) { return a - log(rate) + lgamma(a) + (1 - a) * digamma(a); });
  return in_full_precision(formula, {concentration_, rate_});
}

Dirichlet::Dirichlet(const Tensor& concentration) : concentration_(concentration) {
  check_floating("Dirichlet", "concentration", concentration);
  if (concentration.dim() == 0 || concentration.size(-1) == 0) {
    fail("Dirichlet", "concentration {} has no categories", concentration.shape());
  }
  require(concentration > 0, "Dirichlet: concentration must be positive");
}

Shape Dirichlet::batch_shape() const { return Shape(concentration_.shape().begin(), concentration_.shape().end() - 1); }
Tensor Dirichlet::mean() const { return concentration_ / concentration_.sum(-1, {.keepdim = true}); }
Tensor Dirichlet::variance() const { return mean() * (1 - mean()) / (concentration_.sum(-1, {.keepdim = true}) + 1); }

Tensor Dirichlet::sample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const NoGrad no_grad;
  return rsample(sample_shape, options);
}

Tensor Dirichlet::rsample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const DType dtype = concentration_.dtype();
  const Tensor shares = log_gamma_samples("Dirichlet::sample", concentration_, sample_shape, options).softmax(-1);
  // The bounds keep log_prob of a sample finite.
  return shares.clamp(smallest_normal(dtype), 1 - epsilon_of(dtype) / 2).to(dtype);
}

Tensor Dirichlet::log_prob(const Tensor& value) const {
  static const Formula formula(
      "Dirichlet::log_prob", [](Value x, Value a) { return sum_of(power_term(a, x) - lgamma(a)) + lgamma(sum_of(a)); });
  check_floating(formula.name(), "value", value);
  Tensor result = over_events(formula, value, concentration_);
  const double slack = std::max(1e-6, 8 * epsilon_of(value.dtype()));
  require((value >= 0).all(-1) & ((value.detach().sum(-1) - 1).abs() < slack),
          "Dirichlet::log_prob: value must not be negative, and must sum to 1");
  return result;
}

Tensor Dirichlet::entropy() const {
  static const Formula formula("Dirichlet::entropy", [](Value a, Value /*again*/) {
    const Value total = sum_of(a);
    return sum_of(lgamma(a) - (a - 1) * (digamma(a) - digamma(total))) - lgamma(total);
  });
  return over_events(formula, concentration_, concentration_.detach());
}

Beta::Beta(const TensorOrScalar& concentration1, const TensorOrScalar& concentration0)
    : pair_(beta_pairs(concentration1, concentration0)) {}

Tensor Beta::sample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const NoGrad no_grad;
  return rsample(sample_shape, options);
}

Tensor Beta::rsample(const Shape& sample_shape, const GeneratorOptions& options) const {
  return composite("Beta::sample", {}, [&] { return pair_.rsample(sample_shape, options).select(-1, 0).contiguous(); });
}

Tensor Beta::log_prob(const Tensor& value) const {
  static const Formula formula("Beta::log_prob", [](Value x, Value a, Value b) {
    return power_term(a, x) + power_term(b, 1 - x) + lgamma(a + b) - lgamma(a) - lgamma(b);
  });
  Tensor result = in_full_precision(formula, {value, concentration1(), concentration0()});
  require((value >= 0) & (value <= 1), "Beta::log_prob: value must lie in [0, 1]");
  return result;
}

Tensor kl_divergence(const Gamma& p, const Gamma& q) {
  static const Formula formula("kl_divergence", [](Value a, Value p_rate, Value b, Value q_rate) {
    return b * log(p_rate / q_rate) + lgamma(b) - lgamma(a) + (a - b) * digamma(a) + (q_rate - p_rate) * a / p_rate;
  });
  return in_full_precision(formula, {p.concentration(), p.rate(), q.concentration(), q.rate()});
}

Tensor kl_divergence(const Dirichlet& p, const Dirichlet& q) {
  static const Formula formula("kl_divergence", [](Value a, Value b) {
    const Value total = sum_of(a);
    return lgamma(total) - lgamma(sum_of(b)) + sum_of(lgamma(b) - lgamma(a) + (a - b) * (digamma(a) - digamma(total)));
  });
  return over_events(formula, p.concentration(), q.concentration());
}

Tensor kl_divergence(const Beta& p, const Beta& q) { return kl_divergence(p.pair_, q.pair_); }

}  // namespace reel::distributions
