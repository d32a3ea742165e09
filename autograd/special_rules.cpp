// The derivatives of the special functions. One that has no closed form is NaN, so that it cannot pass unnoticed.
#include <cmath>
#include <numbers>

#include "reel/autograd/derivative.h"

namespace reel::detail {
namespace {

Value gamma_density(Value a, Value x) { return exp(where(a == 1, 0, (a - 1) * log(x)) - x - lgamma(a)); }

/// The derivative of i1e. Near 0 the usual form would divide 0 by 0.
Value i1e_slope(Value x, Value y) {
  const Value is_tiny = abs(x) < 1e-18;
  return where(is_tiny, 0.5, i0e(x) - y * (sign(x) + 1 / where(is_tiny, 1, x)));
}

}  // namespace

std::optional<Value> special_rule(const Term& term, size_t operand, Value y, Value g) {
  using namespace std::numbers;
  const Value x = Value::of_node(term.arguments[0]);
  const Value second = Value::of_node(term.operands().back());
  switch (term.op) {
    case Op::hypot:
      return where(y == 0, 0, g * ((operand == 0 ? x : second) / where(y == 0, 1, y)));
    case Op::copysign:
      return operand == 0 ? std::optional(g * sign(x) * sign(y)) : std::nullopt;
    case Op::erfc:
      return g * (-2 * inv_sqrtpi) * exp(-x * x);
    case Op::erfcx:
      return 2 * g * (x * y - inv_sqrtpi);
    case Op::erfinv:
      return g * (0.5 / inv_sqrtpi) * exp(y * y);
    case Op::ndtri:
      return g * (sqrt2 / inv_sqrtpi) * exp(y * y / 2);
    case Op::lgamma:
      return g * digamma(x);
    case Op::digamma:
      return g * zeta(2.0, x);
    case Op::i0e:
      return g * (i1e(x) - sign(x) * y);
    case Op::i1e:
      return g * i1e_slope(x, y);
    case Op::zeta:
      return operand == 0 ? g * NAN : -g * x * zeta(x + 1, second);
    case Op::igamma:
    case Op::igammac: {
      const Value by_second = (term.op == Op::igamma ? g : -g) * gamma_density(x, second);
      return operand == 1 ? by_second : where(second == 0, 0, -by_second * gamma_quantile_slope(x, second));
    }
    case Op::gamma_quantile_slope:
      return g * NAN;
    default:
      return {};
  }
}

}  // namespace reel::detail
