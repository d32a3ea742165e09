#include "reel/ops/loss/likelihood.h"

#include <cmath>
#include <numbers>

#include "reel/ops/composite.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/loss/reduced.h"

namespace reel {

using namespace detail;
using std::numbers::pi;

namespace {

Value stirling(Value count, Value is_wanted) {
  const Value applies = is_wanted && count > 1;
  const Value n = where(applies, count, 1.0);
  return where(applies, n * log(n) - n + log(2 * pi * n) / 2, 0);
}

}  // namespace

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, const PoissonNllLossOptions& options) {
  constexpr const char* op = "poisson_nll_loss";
  static const Formula of_logarithm(
      op, [](Value x, Value count, Value full, Value /*eps*/) { return exp(x) - count * x + stirling(count, full); });
  static const Formula of_rate(
      op, [](Value x, Value count, Value full, Value eps) { return x - count * log(x + eps) + stirling(count, full); });
  return composite(op, {{"input", input}, {"target", target}}, [&] {
    check_floating(op, "input", input);
    check_broadcasts_to(op, "target", target, input.shape());
    const Inputs inputs{input, target, options.full, options.eps};
    return reduced_loss(op, each_loss(options.log_input ? of_logarithm : of_rate, inputs), options.reduction);
  });
}

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const TensorOrScalar& var,
                         const GaussianNllLossOptions& options) {
  constexpr const char* op = "gaussian_nll_loss";
  static const Formula formula(op, [](Value x, Value y, Value given, Value eps, Value constant) {
    const Value variance = where(given < eps, given - detach(given) + eps, given);
    return (log(variance) + square(x - y) / variance) / 2 + constant;
  });
  return composite(op, {{"input", input}, {"target", target}}, [&] {
    check_floating(op, "input", input);
    check_broadcasts_to(op, "target", target, input.shape());
    Tensor variance = var.is_tensor() ? var.tensor() : input.new_full({}, var.scalar());
    check_defined(op, "var", variance);
    if (input.dim() > 0 && variance.shape() == Shape(input.shape().begin(), input.shape().end() - 1)) {
      variance = variance.unsqueeze(-1);
    }
    check_broadcasts_to(op, "var", variance, input.shape());
    require(variance.lt(0).logical_not(), "gaussian_nll_loss: var is negative");
    const Inputs inputs{input, target, variance, options.eps, options.full ? std::log(2 * pi) / 2 : 0};
    return reduced_loss(op, each_loss(formula, inputs), options.reduction);
  });
}

}  // namespace reel
