#pragma once

#include <optional>

#include "reel/tensor/tensor.h"

// Elementwise ops. Operands broadcast, and their dtypes promote by PyTorch's rules: a plain number or a tensor without
// dimensions never widens a tensor of its own kind. Most are methods too, with an in-place form that ends in `_`.
namespace reel {

/// These keep the dtype. round takes halves to the even neighbour.
[[nodiscard]] Tensor abs(const Tensor& input);
[[nodiscard]] Tensor neg(const Tensor& input);
[[nodiscard]] Tensor sign(const Tensor& input);
[[nodiscard]] Tensor square(const Tensor& input);
[[nodiscard]] Tensor relu(const Tensor& input);
[[nodiscard]] Tensor floor(const Tensor& input);
[[nodiscard]] Tensor ceil(const Tensor& input);
[[nodiscard]] Tensor round(const Tensor& input);
[[nodiscard]] Tensor trunc(const Tensor& input);
[[nodiscard]] Tensor frac(const Tensor& input);

/// These give float32 for integers.
[[nodiscard]] Tensor reciprocal(const Tensor& input);
[[nodiscard]] Tensor sqrt(const Tensor& input);
[[nodiscard]] Tensor rsqrt(const Tensor& input);
[[nodiscard]] Tensor exp(const Tensor& input);
[[nodiscard]] Tensor exp2(const Tensor& input);
[[nodiscard]] Tensor expm1(const Tensor& input);
[[nodiscard]] Tensor log(const Tensor& input);
[[nodiscard]] Tensor log2(const Tensor& input);
[[nodiscard]] Tensor log10(const Tensor& input);
[[nodiscard]] Tensor log1p(const Tensor& input);
[[nodiscard]] Tensor sin(const Tensor& input);
[[nodiscard]] Tensor cos(const Tensor& input);
[[nodiscard]] Tensor tan(const Tensor& input);
[[nodiscard]] Tensor asin(const Tensor& input);
[[nodiscard]] Tensor acos(const Tensor& input);
[[nodiscard]] Tensor atan(const Tensor& input);
[[nodiscard]] Tensor sinh(const Tensor& input);
[[nodiscard]] Tensor cosh(const Tensor& input);
[[nodiscard]] Tensor tanh(const Tensor& input);
[[nodiscard]] Tensor asinh(const Tensor& input);
[[nodiscard]] Tensor acosh(const Tensor& input);
[[nodiscard]] Tensor atanh(const Tensor& input);
[[nodiscard]] Tensor sigmoid(const Tensor& input);
[[nodiscard]] Tensor erf(const Tensor& input);
[[nodiscard]] Tensor deg2rad(const Tensor& input);
[[nodiscard]] Tensor rad2deg(const Tensor& input);

struct RoundOptions {
  int64_t decimals = 0;  ///< places after the point to keep; negative ones round to tens, hundreds and so on
};

[[nodiscard]] Tensor round(const Tensor& input, const RoundOptions& options);

/// Replaces NaN and the infinities with finite values.
[[nodiscard]] Tensor nan_to_num(const Tensor& input, const NanToNumOptions& options = {});

/// input + alpha · other, and input − alpha · other.
[[nodiscard]] Tensor add(const Tensor& input, const TensorOrScalar& other, const AlphaOptions& options = {});
[[nodiscard]] Tensor sub(const Tensor& input, const TensorOrScalar& other, const AlphaOptions& options = {});
[[nodiscard]] Tensor mul(const Tensor& input, const TensorOrScalar& other);
/// True division unless a rounding mode is given. With one, an integer divided by 0 gives 0.
[[nodiscard]] Tensor div(const Tensor& input, const TensorOrScalar& other, const DivOptions& options = {});
[[nodiscard]] Tensor floor_divide(const Tensor& input, const TensorOrScalar& other);
/// remainder has the sign of `other`, as Python's %; fmod that of `input`, as C's. For integers both give 0 for 0.
[[nodiscard]] Tensor remainder(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor fmod(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor pow(const Tensor& input, const TensorOrScalar& exponent);
[[nodiscard]] Tensor pow(Scalar base, const Tensor& exponent);
[[nodiscard]] Tensor atan2(const Tensor& input, const Tensor& other);
/// log(exp(input) + exp(other)), without overflow.
[[nodiscard]] Tensor logaddexp(const Tensor& input, const Tensor& other);
/// The same in base 2.
[[nodiscard]] Tensor logaddexp2(const Tensor& input, const Tensor& other);
/// sqrt(input² + other²), without overflow.
[[nodiscard]] Tensor hypot(const Tensor& input, const Tensor& other);
/// The magnitude of `input` with the sign of `other`.
[[nodiscard]] Tensor copysign(const Tensor& input, const TensorOrScalar& other);
/// 0 below 0, 1 above, and `values` at 0.
[[nodiscard]] Tensor heaviside(const Tensor& input, const Tensor& values);
/// input · log(other), and 0 where `input` is 0.
[[nodiscard]] Tensor xlogy(const Tensor& input, const TensorOrScalar& other);
/// These two propagate NaN, and share the gradient of a tie.
[[nodiscard]] Tensor maximum(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor minimum(const Tensor& input, const Tensor& other);
/// These two pass over NaN, and give `input` the gradient of a tie.
[[nodiscard]] Tensor fmax(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor fmin(const Tensor& input, const Tensor& other);

/// input + weight · (end − input), exact at both ends.
[[nodiscard]] Tensor lerp(const Tensor& input, const Tensor& end, const TensorOrScalar& weight);
/// input + value · tensor1 · tensor2, and input + value · tensor1 / tensor2.
[[nodiscard]] Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2,
                             const ValueOptions& options = {});
[[nodiscard]] Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2,
                             const ValueOptions& options = {});

/// Limits the values to [min, max]; `{}` leaves a side open. Where min > max the result is max.
[[nodiscard]] Tensor clamp(const Tensor& input, std::optional<Scalar> min, std::optional<Scalar> max = {});
[[nodiscard]] Tensor clamp(const Tensor& input, const Tensor& min, const Tensor& max);
[[nodiscard]] Tensor clamp_min(const Tensor& input, const TensorOrScalar& min);
[[nodiscard]] Tensor clamp_max(const Tensor& input, const TensorOrScalar& max);

/// `input` where the bool `condition` holds, else `other`.
[[nodiscard]] Tensor where(const Tensor& condition, const TensorOrScalar& input, const TensorOrScalar& other);
/// `value`, a number or a tensor without dimensions, where the bool `mask` holds.
[[nodiscard]] Tensor masked_fill(const Tensor& input, const Tensor& mask, const TensorOrScalar& value);

/// These give bool_. The logical ops count every value but 0 as true.
[[nodiscard]] Tensor eq(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor ne(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor lt(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor le(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor gt(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor ge(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor logical_and(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor logical_or(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor logical_xor(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor logical_not(const Tensor& input);
[[nodiscard]] Tensor isnan(const Tensor& input);
[[nodiscard]] Tensor isinf(const Tensor& input);
[[nodiscard]] Tensor isfinite(const Tensor& input);
[[nodiscard]] Tensor isposinf(const Tensor& input);
[[nodiscard]] Tensor isneginf(const Tensor& input);
/// Whether the sign bit is set, as it is for −0.0.
[[nodiscard]] Tensor signbit(const Tensor& input);

/// For integers and bool_.
[[nodiscard]] Tensor bitwise_and(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor bitwise_or(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor bitwise_xor(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor bitwise_not(const Tensor& input);

/// For integers. A count that is negative or too large shifts every bit out.
[[nodiscard]] Tensor bitwise_left_shift(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor bitwise_right_shift(const Tensor& input, const TensorOrScalar& other);
[[nodiscard]] Tensor gcd(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor lcm(const Tensor& input, const Tensor& other);

struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// Whether |input − other| ≤ atol + rtol · |other|, for each element or for all. The dtypes must agree.
[[nodiscard]] Tensor isclose(const Tensor& input, const Tensor& other, const CloseOptions& options = {});
[[nodiscard]] bool allclose(const Tensor& input, const Tensor& other, const CloseOptions& options = {});
/// Whether the shapes and all values are the same. Like allclose, it synchronizes.
[[nodiscard]] bool equal(const Tensor& input, const Tensor& other);

/// The operators are Python's: `/` is true division and `%` is remainder. `!` is logical_not.
[[nodiscard]] Tensor operator-(const Tensor& a);
[[nodiscard]] Tensor operator~(const Tensor& a);
[[nodiscard]] Tensor operator!(const Tensor& a);
[[nodiscard]] Tensor operator+(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator+(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator-(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator-(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator*(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator*(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator/(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator/(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator%(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator%(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator&(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator&(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator|(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator|(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator^(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator^(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator<(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator<(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator<=(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator<=(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator>(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator>(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator>=(const Tensor& a, const TensorOrScalar& b);
[[nodiscard]] Tensor operator>=(Scalar a, const Tensor& b);
// Spelt out, since C++20 would find a TensorOrScalar form ambiguous with its own mirror image.
[[nodiscard]] Tensor operator==(const Tensor& a, const Tensor& b);
[[nodiscard]] Tensor operator==(const Tensor& a, Scalar b);
[[nodiscard]] Tensor operator==(Scalar a, const Tensor& b);
[[nodiscard]] Tensor operator!=(const Tensor& a, const Tensor& b);
[[nodiscard]] Tensor operator!=(const Tensor& a, Scalar b);
[[nodiscard]] Tensor operator!=(Scalar a, const Tensor& b);

}  // namespace reel
