#pragma once

#include <cstdint>
#include <type_traits>

#include "reel/tensor/scalar.h"

/// The language of formulas. A formula is a function of Values that is traced once; each Value stands for one element.
/// Types follow from the inputs: bool < int64 < float32 < float64, and a literal takes its neighbour's type.
namespace reel::expr {

class Value {
 public:
  /// A literal.
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(T literal) : Value(constant(literal)) {}

  /// \cond
  static Value of_node(int32_t node) { return Value(node, nullptr); }
  [[nodiscard]] int32_t node() const { return node_; }
  /// \endcond

 private:
  Value(int32_t node, std::nullptr_t) : node_(node) {}
  static Value constant(Scalar literal);

  int32_t node_;
};

Value operator-(Value x);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
/// True division, also of integers.
Value operator/(Value a, Value b);

Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator>=(Value a, Value b);
/// Both sides of these, and of where(), are always computed.
Value operator!(Value x);
Value operator&&(Value a, Value b);
Value operator||(Value a, Value b);
Value where(Value condition, Value a, Value b);

Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
/// A count outside [0, 64) shifts every bit out.
Value operator<<(Value a, Value count);
Value operator>>(Value a, Value count);
Value gcd(Value a, Value b);

Value abs(Value x);
Value sign(Value x);
Value relu(Value x);
Value square(Value x);
Value sqrt(Value x);
Value rsqrt(Value x);
Value exp(Value x);
Value expm1(Value x);
Value log(Value x);
Value log2(Value x);
Value log10(Value x);
Value log1p(Value x);
Value sin(Value x);
Value cos(Value x);
Value tan(Value x);
Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
Value erf(Value x);
Value floor(Value x);
Value ceil(Value x);
Value trunc(Value x);
/// To the nearest whole number, and halves to the even one.
Value round(Value x);
Value isnan(Value x);
Value isinf(Value x);

/// These two propagate NaN, and share the gradient of a tie.
Value maximum(Value a, Value b);
Value minimum(Value a, Value b);
Value pow(Value base, Value exponent);
Value atan2(Value y, Value x);
Value hypot(Value a, Value b);
Value copysign(Value magnitude, Value sign);
/// An integer divided by 0 gives 0 in these four.
Value fmod(Value a, Value b);
Value remainder(Value a, Value b);
Value floor_div(Value a, Value b);
Value trunc_div(Value a, Value b);

/// The special functions, as in ops/special/special.h.
Value erfc(Value x);
Value erfcx(Value x);
Value erfinv(Value x);
Value ndtri(Value p);
Value lgamma(Value x);
Value digamma(Value x);
Value i0e(Value x);
Value i1e(Value x);
Value zeta(Value s, Value q);
Value igamma(Value a, Value x);
Value igammac(Value a, Value x);

/// Rounds or wraps `x` as storing it in that dtype would.
Value cast(Value x, DType dtype);
/// The same value, through which no gradient flows.
Value detach(Value x);

}  // namespace reel::expr
