// Arithmetic on two and three operands.
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/typing.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

DType dtype_of_operand(const TensorOrScalar& operand) {
  return operand.is_tensor() ? operand.tensor().dtype() : operand.scalar().dtype();
}

void check_factor(const char* op, const char* what, Scalar factor, DType dtype) {
  if (factor.dtype() == float64 && !is_differentiable(dtype)) {
    fail(op, "{} must be an integer for {} operands, not {}", what, dtype, factor.to<double>());
  }
}

Tensor add_into(Target target, const TensorOrScalar& a, const TensorOrScalar& b, Scalar alpha) {
  static const Formula plain = binary("add", [](Value x, Value y) { return x + y; });
  static const Formula scaled("add", [](Value x, Value y, Value factor) { return x + factor * y; });
  const DType dtype = result_dtype("add", Takes::anything, {a, b});
  check_factor("add", "alpha", alpha, dtype);
  return alpha.to<double>() == 1 ? compute(target, plain, {a, b}, dtype)
                                 : compute(target, scaled, {a, b, alpha}, dtype);
}

Tensor sub_into(Target target, const TensorOrScalar& a, const TensorOrScalar& b, Scalar alpha) {
  static const Formula plain = binary("sub", [](Value x, Value y) { return x - y; });
  static const Formula scaled("sub", [](Value x, Value y, Value factor) { return x - factor * y; });
  const DType dtype = result_dtype("sub", Takes::anything, {a, b});
  if (dtype_of_operand(a) == bool_ || dtype_of_operand(b) == bool_) {
    fail("sub", "is not defined for bool; invert a mask with ~, or convert it with to()");
  }
  check_factor("sub", "alpha", alpha, dtype);
  return alpha.to<double>() == 1 ? compute(target, plain, {a, b}, dtype)
                                 : compute(target, scaled, {a, b, alpha}, dtype);
}

Tensor mul_into(Target target, const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula formula = binary("mul", [](Value x, Value y) { return x * y; });
  return compute(target, formula, {a, b}, Takes::anything);
}

Tensor div_into(Target target, const TensorOrScalar& a, const TensorOrScalar& b, std::string_view rounding_mode) {
  static const Formula exact = binary("div", [](Value x, Value y) { return x / y; });
  if (rounding_mode.empty()) return compute(target, exact, {a, b}, Takes::reals);
  static const Formula rounded[] = {binary("div", expr::floor_div), binary("div", expr::trunc_div)};
  return compute(target, rounded[choose("div", "rounding_mode", rounding_mode, {"floor", "trunc"})], {a, b},
                 Takes::numbers);
}

Tensor remainder_into(Target target, const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula formula = binary("remainder", expr::remainder);
  return compute(target, formula, {a, b}, Takes::numbers);
}

Tensor fmod_into(Target target, const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula formula = binary("fmod", expr::fmod);
  return compute(target, formula, {a, b}, Takes::numbers);
}

/// The exponents that need no logarithm, or null.
const Formula* simple_power(double exponent) {
  static const std::pair<double, Formula> powers[] = {
      {2, unary("pow", expr::square)},
      {3, unary("pow", [](Value x) { return square(x) * x; })},
      {0.5, unary("pow", expr::sqrt)},
      {-0.5, unary("pow", expr::rsqrt)},
      {-1, unary("pow", [](Value x) { return 1 / x; })},
      {-2, unary("pow", [](Value x) { return square(1 / x); })},
  };
  for (const auto& [value, formula] : powers) {
    if (value == exponent) return &formula;
  }
  return nullptr;
}

Tensor pow_into(Target target, const TensorOrScalar& base, const TensorOrScalar& exponent) {
  static const Formula general = binary("pow", expr::pow);
  const DType dtype = result_dtype("pow", Takes::numbers, {base, exponent});
  if (!exponent.is_tensor()) {
    const auto power = exponent.scalar().to<double>();
    if (power < 0 && !is_differentiable(dtype)) {
      fail("pow", "{} cannot be raised to the negative power {}; convert with to()", dtype, power);
    }
    if (const Formula* simple = simple_power(power)) return compute(target, *simple, {base}, dtype, Precision::full);
  }
  return compute(target, general, {base, exponent}, dtype, Precision::full);
}

Tensor atan2_into(Target target, const Tensor& y, const Tensor& x) {
  static const Formula formula = binary("atan2", expr::atan2);
  return compute(target, formula, {y, x}, Takes::reals);
}

Tensor lerp_into(Target target, const Tensor& start, const Tensor& end, const TensorOrScalar& weight) {
  static const Formula formula(
      "lerp", [](Value a, Value b, Value w) { return where(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w)); },
      [](Value a, Value b, Value w, Value /*y*/, Value grad) {
        return Values{grad * (1 - w), grad * w, grad * (b - a)};
      });
  result_dtype("lerp", Takes::floats, {start, end});
  return compute(target, formula, {start, end, weight}, Takes::floats);
}

Tensor addcmul_into(Target target, const Tensor& input, const Tensor& a, const Tensor& b, Scalar value) {
  static const Formula formula("addcmul", [](Value x, Value y, Value z, Value factor) { return x + factor * y * z; });
  const DType dtype = result_dtype("addcmul", Takes::numbers, {input, a, b});
  check_factor("addcmul", "value", value, dtype);
  return compute(target, formula, {input, a, b, value}, dtype);
}

Tensor addcdiv_into(Target target, const Tensor& input, const Tensor& a, const Tensor& b, Scalar value) {
  static const Formula formula("addcdiv", [](Value x, Value y, Value z, Value factor) { return x + factor * y / z; });
  result_dtype("addcdiv", Takes::floats, {a, b});
  return compute(target, formula, {input, a, b, value}, Takes::floats);
}

}  // namespace

Tensor add(const Tensor& input, const TensorOrScalar& other, const AlphaOptions& options) {
  return add_into(nullptr, input, other, options.alpha);
}
Tensor sub(const Tensor& input, const TensorOrScalar& other, const AlphaOptions& options) {
  return sub_into(nullptr, input, other, options.alpha);
}
Tensor mul(const Tensor& input, const TensorOrScalar& other) { return mul_into(nullptr, input, other); }
Tensor div(const Tensor& input, const TensorOrScalar& other, const DivOptions& options) {
  return div_into(nullptr, input, other, options.rounding_mode);
}
Tensor floor_divide(const Tensor& input, const TensorOrScalar& other) {
  static const Formula formula = binary("floor_divide", expr::floor_div);
  return compute(nullptr, formula, {input, other}, Takes::numbers);
}
Tensor remainder(const Tensor& input, const TensorOrScalar& other) { return remainder_into(nullptr, input, other); }
Tensor fmod(const Tensor& input, const TensorOrScalar& other) { return fmod_into(nullptr, input, other); }
Tensor pow(const Tensor& input, const TensorOrScalar& exponent) { return pow_into(nullptr, input, exponent); }
Tensor pow(Scalar base, const Tensor& exponent) { return pow_into(nullptr, base, exponent); }
Tensor atan2(const Tensor& input, const Tensor& other) { return atan2_into(nullptr, input, other); }
Tensor lerp(const Tensor& input, const Tensor& end, const TensorOrScalar& weight) {
  return lerp_into(nullptr, input, end, weight);
}
Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options) {
  return addcmul_into(nullptr, input, tensor1, tensor2, options.value);
}
Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options) {
  return addcdiv_into(nullptr, input, tensor1, tensor2, options.value);
}

Tensor logaddexp(const Tensor& input, const Tensor& other) {
  static const Formula formula(
      "logaddexp",
      [](Value a, Value b) { return where(isinf(a) && a == b, a, maximum(a, b) + log1p(exp(-abs(a - b)))); },
      [](Value a, Value b, Value /*y*/, Value grad) {
        const Value is_unused = grad == 0 && isinf(a) && a == b;
        return Values{where(is_unused, 0, grad * sigmoid(a - b)), where(is_unused, 0, grad * sigmoid(b - a))};
      });
  return compute(nullptr, formula, {input, other}, Takes::floats);
}

Tensor xlogy(const Tensor& input, const TensorOrScalar& other) {
  static const Formula formula(
      "xlogy", [](Value x, Value y) { return where(x == 0 && !isnan(y), 0, x * log(y)); },
      [](Value x, Value y, Value /*z*/, Value grad) {
        return Values{where(x == 0 && y <= 0, 0, grad * log(y)), grad * x / y};
      });
  return compute(nullptr, formula, {input, other}, Takes::reals);
}

Tensor Tensor::add(const TensorOrScalar& other, const AlphaOptions& options) const {
  return reel::add(*this, other, options);
}
Tensor Tensor::sub(const TensorOrScalar& other, const AlphaOptions& options) const {
  return reel::sub(*this, other, options);
}
Tensor Tensor::mul(const TensorOrScalar& other) const { return reel::mul(*this, other); }
Tensor Tensor::div(const TensorOrScalar& other, const DivOptions& options) const {
  return reel::div(*this, other, options);
}
Tensor Tensor::remainder(const TensorOrScalar& other) const { return reel::remainder(*this, other); }
Tensor Tensor::fmod(const TensorOrScalar& other) const { return reel::fmod(*this, other); }
Tensor Tensor::pow(const TensorOrScalar& exponent) const { return reel::pow(*this, exponent); }
Tensor Tensor::atan2(const Tensor& other) const { return reel::atan2(*this, other); }
Tensor Tensor::lerp(const Tensor& end, const TensorOrScalar& weight) const { return reel::lerp(*this, end, weight); }
Tensor Tensor::addcmul(const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options) const {
  return reel::addcmul(*this, tensor1, tensor2, options);
}
Tensor Tensor::addcdiv(const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options) const {
  return reel::addcdiv(*this, tensor1, tensor2, options);
}

Tensor Tensor::add_(const TensorOrScalar& other, const AlphaOptions& options) const {
  return add_into(this, *this, other, options.alpha);
}
Tensor Tensor::sub_(const TensorOrScalar& other, const AlphaOptions& options) const {
  return sub_into(this, *this, other, options.alpha);
}
Tensor Tensor::mul_(const TensorOrScalar& other) const { return mul_into(this, *this, other); }
Tensor Tensor::div_(const TensorOrScalar& other, const DivOptions& options) const {
  return div_into(this, *this, other, options.rounding_mode);
}
Tensor Tensor::remainder_(const TensorOrScalar& other) const { return remainder_into(this, *this, other); }
Tensor Tensor::fmod_(const TensorOrScalar& other) const { return fmod_into(this, *this, other); }
Tensor Tensor::pow_(const TensorOrScalar& exponent) const { return pow_into(this, *this, exponent); }
Tensor Tensor::atan2_(const Tensor& other) const { return atan2_into(this, *this, other); }
Tensor Tensor::lerp_(const Tensor& end, const TensorOrScalar& weight) const {
  return lerp_into(this, *this, end, weight);
}
Tensor Tensor::addcmul_(const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options) const {
  return addcmul_into(this, *this, tensor1, tensor2, options.value);
}
Tensor Tensor::addcdiv_(const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options) const {
  return addcdiv_into(this, *this, tensor1, tensor2, options.value);
}

Tensor& Tensor::operator+=(const TensorOrScalar& other) & { return *this = add_(other); }
Tensor& Tensor::operator-=(const TensorOrScalar& other) & { return *this = sub_(other); }
Tensor& Tensor::operator*=(const TensorOrScalar& other) & { return *this = mul_(other); }
Tensor& Tensor::operator/=(const TensorOrScalar& other) & { return *this = div_(other); }

Tensor operator+(const Tensor& a, const TensorOrScalar& b) { return add(a, b); }
Tensor operator+(Scalar a, const Tensor& b) { return add(b, a); }
Tensor operator-(const Tensor& a, const TensorOrScalar& b) { return sub(a, b); }
Tensor operator-(Scalar a, const Tensor& b) { return sub_into(nullptr, a, b, 1); }
Tensor operator*(const Tensor& a, const TensorOrScalar& b) { return mul(a, b); }
Tensor operator*(Scalar a, const Tensor& b) { return mul(b, a); }
Tensor operator/(const Tensor& a, const TensorOrScalar& b) { return div_into(nullptr, a, b, {}); }
Tensor operator/(Scalar a, const Tensor& b) { return div_into(nullptr, a, b, {}); }
Tensor operator%(const Tensor& a, const TensorOrScalar& b) { return remainder(a, b); }
Tensor operator%(Scalar a, const Tensor& b) { return remainder_into(nullptr, a, b); }

}  // namespace reel
