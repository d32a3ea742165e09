// The functions of one tensor. Each is a formula, whose derivatives are found symbolically unless one is given.
#include <cmath>
#include <numbers>

#include "reel/ops/activation/routes.h"
#include "reel/ops/creation/factory.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/typing.h"

namespace reel {

using namespace detail;

/// Defines the formula `name` of `x`, what it takes and its precision under Autocast.
#define REEL_FORMULA(name, takes, precision, expression)                             \
  static Tensor name##_into(Target target, const Tensor& input) {                    \
    static const Formula formula = unary(#name, [](Value x) { return expression; }); \
    return compute(target, formula, {input}, Takes::takes, Precision::precision);    \
  }

#define REEL_METHODS_OF(name)                               \
  Tensor Tensor::name() const { return reel::name(*this); } \
  Tensor Tensor::name##_() const { return name##_into(this, *this); }

/// The formula as a function.
#define REEL_FUNCTION(name, takes, precision, expression) \
  REEL_FORMULA(name, takes, precision, expression)        \
  Tensor name(const Tensor& input) { return name##_into(nullptr, input); }

/// The same, with a method and an in-place method.
#define REEL_METHOD(name, takes, precision, expression) \
  REEL_FUNCTION(name, takes, precision, expression)     \
  REEL_METHODS_OF(name)

/// The same, with a route through cuDNN.
#define REEL_ACTIVATION(name, takes, expression)                    \
  REEL_FORMULA(name, takes, keep, expression)                       \
  Tensor name(const Tensor& input) {                                \
    Tensor result = routed_activation(Activation::name, input);     \
    return result.defined() ? result : name##_into(nullptr, input); \
  }                                                                 \
  REEL_METHODS_OF(name)

REEL_FORMULA(abs, numbers, keep, abs(x))
REEL_METHODS_OF(abs)
REEL_METHOD(neg, numbers, keep, -x)
REEL_METHOD(sign, anything, keep, sign(x))
REEL_METHOD(square, counts, full, square(x))
REEL_ACTIVATION(relu, numbers, relu(x))
REEL_METHOD(floor, numbers, keep, floor(x))
REEL_METHOD(ceil, numbers, keep, ceil(x))
REEL_METHOD(round, numbers, keep, round(x))
REEL_METHOD(trunc, numbers, keep, trunc(x))
REEL_FUNCTION(frac, floats, keep, x - trunc(x))

REEL_METHOD(reciprocal, reals, full, 1 / x)
REEL_METHOD(sqrt, reals, keep, sqrt(x))
REEL_METHOD(rsqrt, reals, full, rsqrt(x))
REEL_METHOD(exp, reals, full, exp(x))
REEL_FUNCTION(exp2, reals, keep, pow(2.0, x))
REEL_METHOD(expm1, reals, full, expm1(x))
REEL_METHOD(log, reals, full, log(x))
REEL_METHOD(log2, reals, full, log2(x))
REEL_METHOD(log10, reals, full, log10(x))
REEL_METHOD(log1p, reals, full, log1p(x))
REEL_METHOD(sin, reals, keep, sin(x))
REEL_METHOD(cos, reals, keep, cos(x))
REEL_METHOD(tan, reals, full, tan(x))
REEL_METHOD(asin, reals, full, asin(x))
REEL_METHOD(acos, reals, full, acos(x))
REEL_METHOD(atan, reals, keep, atan(x))
REEL_METHOD(sinh, reals, full, sinh(x))
REEL_METHOD(cosh, reals, full, cosh(x))
REEL_ACTIVATION(tanh, reals, tanh(x))
REEL_FUNCTION(atanh, reals, keep, (log1p(x) - log1p(-x)) / 2)
REEL_ACTIVATION(sigmoid, reals, sigmoid(x))
REEL_METHOD(erf, reals, keep, erf(x))
REEL_FUNCTION(deg2rad, reals, keep, (std::numbers::pi / 180) * x)
REEL_FUNCTION(rad2deg, reals, keep, (180 / std::numbers::pi) * x)

#undef REEL_ACTIVATION
#undef REEL_METHOD
#undef REEL_FUNCTION
#undef REEL_METHODS_OF
#undef REEL_FORMULA

Tensor abs(const Tensor& input) {
  static const Formula modulus = unary("abs", expr::abs);
  if (!input.defined() || !input.is_complex()) return abs_into(nullptr, input);
  return apply(modulus, {input}, {.outputs = {{.dtype = real_dtype(input.dtype())}}});
}

Tensor round(const Tensor& input, const RoundOptions& options) {
  static const Formula finer = binary("round", [](Value x, Value scale) { return round(x * scale) / scale; });
  static const Formula coarser = binary("round", [](Value x, Value scale) { return round(x / scale) * scale; });
  if (options.decimals == 0) return round(input);
  const double scale = std::pow(10.0, std::abs(static_cast<double>(options.decimals)));
  return compute(nullptr, options.decimals > 0 ? finer : coarser, {input, scale},
                 result_dtype("round", Takes::floats, {input}));
}

Tensor asinh(const Tensor& input) {
  static const Formula formula(
      "asinh",
      [](Value x) {
        // The usual form squares x, which would overflow long before the result does.
        const Value size = abs(x);
        const Value usual = log1p(size + square(x) / (1 + sqrt(1 + square(x))));
        return sign(x) * where(size > 1e8, log(size) + std::numbers::ln2, usual);
      },
      [](Value x, Value /*y*/, Value grad) { return grad * rsqrt(square(x) + 1); });
  return compute(nullptr, formula, {input}, Takes::reals);
}

Tensor acosh(const Tensor& input) {
  static const Formula formula(
      "acosh",
      [](Value x) { return where(abs(x) > 1e8, log(x) + std::numbers::ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))); },
      [](Value x, Value /*y*/, Value grad) { return grad * rsqrt(square(x) - 1); });
  return compute(nullptr, formula, {input}, Takes::reals);
}

static Tensor nan_to_num_into(Target target, const Tensor& input, const NanToNumOptions& options) {
  static const Formula formula("nan_to_num", [](Value x, Value nan, Value high, Value low) {
    return where(isnan(x), nan, where(isinf(x), where(x > 0, high, low), x));
  });
  const DType dtype = result_dtype("nan_to_num", Takes::anything, {input});
  if (is_complex(dtype)) fail("nan_to_num", "is not defined for complex tensors; apply it to view_as_real()");
  if (!is_floating_point(dtype)) return target != nullptr ? input : input.clone();
  const double largest = largest_finite(dtype);
  return compute(target, formula,
                 {input, options.nan, options.posinf.value_or(largest), options.neginf.value_or(-largest)}, dtype);
}

Tensor nan_to_num(const Tensor& input, const NanToNumOptions& options) {
  return nan_to_num_into(nullptr, input, options);
}
Tensor Tensor::nan_to_num(const NanToNumOptions& options) const { return reel::nan_to_num(*this, options); }
Tensor Tensor::nan_to_num_(const NanToNumOptions& options) const { return nan_to_num_into(this, *this, options); }

Tensor operator-(const Tensor& a) { return neg(a); }

}  // namespace reel
