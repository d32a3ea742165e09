#include <cmath>
#include <numbers>

#include "reel/autograd/derivative.h"

// The derivative of each scalar function, with PyTorch's choices at kinks. Where a rule reads `y`, the tape can save
// the op's result instead of its input.
namespace reel::detail {
namespace {

std::optional<Value> of_one_operand(Op op, Value x, Value y, Value g) {
  using namespace std::numbers;
  switch (op) {
    case Op::neg:
      return -g;
    case Op::abs:
      return g * sign(x);
    case Op::relu:
      return where(y <= 0, 0, g);
    case Op::sqrt:
      return g / (2 * y);
    case Op::rsqrt:
      return -0.5 * g * y * y * y;
    case Op::exp:
      return g * y;
    case Op::expm1:
      return g * (y + 1);
    case Op::log:
      return g / x;
    case Op::log2:
      return g / (x * ln2);
    case Op::log10:
      return g / (x * ln10);
    case Op::log1p:
      return g / (x + 1);
    case Op::sin:
      return g * cos(x);
    case Op::cos:
      return -g * sin(x);
    case Op::tan:
      return g * (1 + y * y);
    case Op::asin:
      return g * rsqrt(1 - x * x);
    case Op::acos:
      return -g * rsqrt(1 - x * x);
    case Op::atan:
      return g / (1 + x * x);
    case Op::sinh:
      return g * cosh(x);
    case Op::cosh:
      return g * sinh(x);
    case Op::tanh:
      return g * (1 - y * y);
    case Op::sigmoid:
      return g * (1 - y) * y;
    case Op::erf:
      return g * (2 * inv_sqrtpi) * exp(-x * x);
    case Op::cast:
    case Op::sum_of:
      return g;
    case Op::max_of:
    case Op::min_of: {
      const Value is_extreme = x == y || (isnan(x) && isnan(y));
      return where(is_extreme, g / sum_of(is_extreme), 0);
    }
    case Op::prod_of:
      return g * product_of_others(x);
    default:
      return {};
  }
}

std::optional<Value> of_two_operands(Op op, bool is_first, Value a, Value b, Value g) {
  switch (op) {
    case Op::add:
      return g;
    case Op::sub:
      return is_first ? g : -g;
    case Op::mul:
      return g * (is_first ? b : a);
    case Op::div:
      return is_first ? g / b : -g * (a / b / b);
    case Op::maximum:
      return where(a == b, g / 2, where(is_first ? a < b : a > b, 0, g));
    case Op::minimum:
      return where(a == b, g / 2, where(is_first ? a > b : a < b, 0, g));
    case Op::pow:
      if (is_first) return where(b == 0, 0, g * (b * pow(a, b - 1)));
      return where(a == 0 && b >= 0, 0, g * pow(a, b) * log(a));
    case Op::atan2: {
      const Value radius_squared = a * a + b * b;
      return where(radius_squared == 0, 0, g * (is_first ? b : -a) / radius_squared);
    }
    case Op::fmod:
      return is_first ? g : -g * trunc_div(a, b);
    case Op::remainder:
      return is_first ? g : -g * floor_div(a, b);
    default:
      return {};
  }
}

}  // namespace

Value product_of_others(Value x) {
  const Value is_zero = x == 0;
  const Value zeros = sum_of(is_zero);
  const Value nonzero = where(is_zero, 1, x);
  const Value rest = prod_of(nonzero);
  const Value other_zeros = where(zeros == 1, 1, where(zeros == 2, sum_of(where(is_zero, x, 0)) - x, 0));
  const Value factor = where(is_zero, other_zeros, prod_of(where(is_zero, x, 1)) / nonzero);
  const Value has_other_zero = zeros > where(is_zero, 1, 0);
  const Value has_overflowed = !(abs(rest) < INFINITY) && sum_of(!(abs(x) < INFINITY)) == 0;
  return where(has_other_zero && has_overflowed, 0, rest * factor);
}

std::optional<Value> chain_rule(const Term& term, size_t operand, Value result, Value gradient) {
  const Value a = Value::of_node(term.arguments[0]);
  if (term.op == Op::cast && !is_floating_point(static_cast<DType>(term.detail))) return {};
  if (term.op == Op::where && operand > 0) return operand == 1 ? where(a, gradient, 0) : where(a, 0, gradient);
  if (is_special_function(term.op)) return special_rule(term, operand, result, gradient);
  if (term.operands().size() == 1) return of_one_operand(term.op, a, result, gradient);
  return of_two_operands(term.op, operand == 0, a, Value::of_node(term.arguments[1]), gradient);
}

}  // namespace reel::detail
