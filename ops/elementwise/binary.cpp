// The functions of two tensors that are not arithmetic.
#include <numbers>

#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/typing.h"

namespace reel {

using namespace detail;

namespace {

Tensor of_integers(const Formula& formula, const Inputs& inputs) {
  const DType dtype = result_dtype(formula.name(), Takes::integers, inputs);
  if (dtype == bool_) fail(formula.name(), "is not defined for bool; convert with to()");
  return compute(nullptr, formula, inputs, dtype);
}

}  // namespace

Tensor hypot(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("hypot", expr::hypot);
  return compute(nullptr, formula, {input, other}, Takes::reals);
}

Tensor copysign(const Tensor& input, const TensorOrScalar& other) {
  static const Formula formula = binary("copysign", expr::copysign);
  return compute(nullptr, formula, {input, other}, Takes::reals);
}

Tensor fmax(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("fmax", [](Value a, Value b) { return where(a >= b || isnan(b), a, b); });
  return compute(nullptr, formula, {input, other}, Takes::anything);
}

Tensor fmin(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("fmin", [](Value a, Value b) { return where(a <= b || isnan(b), a, b); });
  return compute(nullptr, formula, {input, other}, Takes::anything);
}

Tensor heaviside(const Tensor& input, const Tensor& values) {
  static const Formula formula =
      binary("heaviside", [](Value x, Value at_zero) { return where(x == 0, at_zero, where(x > 0, 1, 0)); });
  return compute(nullptr, formula, {input, values}, Takes::anything);
}

Tensor logaddexp2(const Tensor& input, const Tensor& other) {
  static const Formula formula(
      "logaddexp2",
      [](Value a, Value b) {
        return where(isinf(a) && a == b, a, maximum(a, b) + log1p(pow(2.0, -abs(a - b))) * std::numbers::log2e);
      },
      [](Value a, Value b, Value /*y*/, Value grad) {
        const Value gap = (a - b) * std::numbers::ln2;
        return Values{grad * sigmoid(gap), grad * sigmoid(-gap)};
      });
  return compute(nullptr, formula, {input, other}, Takes::floats);
}

Tensor gcd(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("gcd", expr::gcd);
  return of_integers(formula, {input, other});
}

Tensor lcm(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("lcm", [](Value a, Value b) { return abs(trunc_div(a, gcd(a, b)) * b); });
  return of_integers(formula, {input, other});
}

Tensor bitwise_left_shift(const Tensor& input, const TensorOrScalar& other) {
  static const Formula formula = binary("bitwise_left_shift", [](Value a, Value count) { return a << count; });
  return of_integers(formula, {input, other});
}

Tensor bitwise_right_shift(const Tensor& input, const TensorOrScalar& other) {
  static const Formula formula = binary("bitwise_right_shift", [](Value a, Value count) { return a >> count; });
  return of_integers(formula, {input, other});
}

}  // namespace reel
