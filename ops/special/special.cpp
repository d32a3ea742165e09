#include "reel/ops/special/special.h"

#include <cmath>
#include <numbers>

#include "reel/autograd/views.h"
#include "reel/ops/elementwise/typing.h"

namespace reel {

using namespace detail;
using namespace std::numbers;

#define REEL_SPECIAL(name, expression)                                               \
  Tensor name(const Tensor& input) {                                                 \
    static const Formula formula = unary(#name, [](Value x) { return expression; }); \
    return compute(nullptr, formula, {input}, Takes::reals);                         \
  }

#define REEL_SPECIAL_METHOD(name, precision)                                      \
  static Tensor name##_into(Target target, const Tensor& input) {                 \
    static const Formula formula = unary(#name, expr::name);                      \
    return compute(target, formula, {input}, Takes::reals, Precision::precision); \
  }                                                                               \
  Tensor name(const Tensor& input) { return name##_into(nullptr, input); }        \
  Tensor Tensor::name() const { return name##_into(nullptr, *this); }             \
  Tensor Tensor::name##_() const { return name##_into(this, *this); }

namespace {

/// i0e(x) or i1e(x) without its scale. In two factors, since exp(|x|) overflows before the result does.
Value unscaled(Value scaled, Value x) { return scaled * exp(abs(x) / 2) * exp(abs(x) / 2); }

/// The series near 0 keeps the derivatives from cancelling.
Value sinc_of(Value x) {
  const Value angle = pi * x;
  const Value is_small = abs(angle) < 0.1;
  const Value s = square(where(is_small, angle, 0));
  const Value safe = where(is_small, 1, angle);
  return where(is_small, 1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72))), sin(safe) / safe);
}

}  // namespace

REEL_SPECIAL_METHOD(erfc, keep)
REEL_SPECIAL_METHOD(erfinv, full)
REEL_SPECIAL_METHOD(lgamma, keep)
REEL_SPECIAL_METHOD(digamma, keep)
REEL_SPECIAL(sinc, sinc_of(x))

Tensor polygamma(int64_t n, const Tensor& input) {
  static const Formula formula("polygamma", [](Value x, Value power, Value factor) { return factor * zeta(power, x); });
  if (n < 0) fail("polygamma", "n must not be negative, but is {}", n);
  const DType dtype = result_dtype("polygamma", Takes::reals, {input});
  if (n == 0) return digamma(input);
  const double power = static_cast<double>(n) + 1;
  return compute(nullptr, formula, {input, power, (n % 2 == 1 ? 1 : -1) * std::tgamma(power)}, dtype);
}

Tensor igamma(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("igamma", expr::igamma);
  return compute(nullptr, formula, {input, other}, Takes::reals);
}

Tensor igammac(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("igammac", expr::igammac);
  return compute(nullptr, formula, {input, other}, Takes::reals);
}

Tensor i0(const Tensor& input) {
  static const Formula formula(
      "i0", [](Value x) { return unscaled(i0e(x), x); },
      [](Value x, Value /*y*/, Value grad) { return grad * unscaled(i1e(x), x); });
  return compute(nullptr, formula, {input}, Takes::reals);
}

Tensor logit(const Tensor& input, const LogitOptions& options) {
  static const Formula plain(
      "logit", [](Value x) { return log(x / (1 - x)); },
      [](Value x, Value /*y*/, Value grad) { return where(x >= 0 && x <= 1, grad / (x * (1 - x)), NAN); });
  static const Formula clamped("logit", [](Value x, Value eps) {
    const Value inside = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x));
    return log(inside / (1 - inside));
  });
  const DType dtype = result_dtype("logit", Takes::reals, {input});
  if (!options.eps || *options.eps < 0) return compute(nullptr, plain, {input}, dtype);
  return compute(nullptr, clamped, {input, *options.eps}, dtype);
}

namespace special {

REEL_SPECIAL(erfcx, erfcx(x))
REEL_SPECIAL(i0e, i0e(x))
REEL_SPECIAL(i1e, i1e(x))
REEL_SPECIAL(i1, unscaled(i1e(x), x))
REEL_SPECIAL(ndtr, erfc(-x / sqrt2) / 2)
REEL_SPECIAL(ndtri, ndtri(x))

Tensor entr(const Tensor& input) {
  static const Formula formula(
      "entr", [](Value x) { return where(x == 0, 0, where(x < 0, -INFINITY, -x * log(x))); },
      [](Value x, Value /*y*/, Value grad) { return -grad * (1 + log(x)); });
  return compute(nullptr, formula, {input}, Takes::reals);
}

Tensor log_ndtr(const Tensor& input) {
  static const Formula formula(
      "log_ndtr",
      [](Value x) {
        const Value t = x / sqrt2;
        return where(x < -1, log(erfcx(-t) / 2) - t * t, log1p(-erfc(t) / 2));
      },
      [](Value x, Value y, Value grad) {
        // Far to the left the density and the distribution function both vanish, but erfcx holds their ratio.
        const Value left = 2 / erfcx(where(x < 0, -x, 0) / sqrt2);
        return grad * (inv_sqrtpi / sqrt2) * where(x < 0, left, exp(where(x < 0, 0, -y - x * x / 2)));
      });
  return compute(nullptr, formula, {input}, Takes::reals);
}

Tensor xlog1py(const Tensor& input, const TensorOrScalar& other) {
  static const Formula formula(
      "xlog1py", [](Value x, Value y) { return where(x == 0 && !isnan(y), 0, x * log1p(y)); },
      [](Value x, Value y, Value /*result*/, Value grad) {
        return Values{where(x == 0 && y <= -1, 0, grad * log1p(y)), grad * x / (y + 1)};
      });
  return compute(nullptr, formula, {input, other}, Takes::reals);
}

Tensor zeta(const Tensor& input, const TensorOrScalar& other) {
  static const Formula formula = binary("zeta", expr::zeta);
  if (is_recorded({input})) fail("zeta", "has no derivative by input, which requires a gradient; detach() it");
  return compute(nullptr, formula, {input, other}, Takes::reals);
}

}  // namespace special

#undef REEL_SPECIAL_METHOD
#undef REEL_SPECIAL

}  // namespace reel
