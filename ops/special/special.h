#pragma once

#include <optional>

#include "reel/tensor/tensor.h"

// Special functions, elementwise. Integers give float32.
namespace reel {

/// 1 − erf(x), accurate for large x.
[[nodiscard]] Tensor erfc(const Tensor& input);
[[nodiscard]] Tensor erfinv(const Tensor& input);
/// log |Γ(x)|, its derivative, and the `n`-th derivative of that.
[[nodiscard]] Tensor lgamma(const Tensor& input);
[[nodiscard]] Tensor digamma(const Tensor& input);
[[nodiscard]] Tensor polygamma(int64_t n, const Tensor& input);
/// The regularized lower and upper incomplete gamma functions of shape `input` at `other`.
/// By `input` they have only a first derivative; higher ones are NaN.
[[nodiscard]] Tensor igamma(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor igammac(const Tensor& input, const Tensor& other);
/// The modified Bessel function of the first kind and order 0.
[[nodiscard]] Tensor i0(const Tensor& input);
/// sin(πx) / (πx), and 1 at 0.
[[nodiscard]] Tensor sinc(const Tensor& input);

struct LogitOptions {
  std::optional<double> eps{};  ///< first clamps the input to [eps, 1 − eps]
};

/// log(x / (1 − x)), the inverse of sigmoid.
[[nodiscard]] Tensor logit(const Tensor& input, const LogitOptions& options = {});

namespace special {

using reel::digamma;
using reel::erfc;
using reel::erfinv;
using reel::i0;
using reel::logit;
using reel::polygamma;
using reel::sinc;

/// −x log(x); 0 at 0, and −∞ below.
[[nodiscard]] Tensor entr(const Tensor& input);
/// exp(x²) erfc(x), without overflow.
[[nodiscard]] Tensor erfcx(const Tensor& input);
/// The modified Bessel function of order 1, and those of orders 0 and 1 times exp(−|x|).
[[nodiscard]] Tensor i1(const Tensor& input);
[[nodiscard]] Tensor i0e(const Tensor& input);
[[nodiscard]] Tensor i1e(const Tensor& input);
/// The standard normal distribution function, its logarithm, and its inverse.
[[nodiscard]] Tensor ndtr(const Tensor& input);
[[nodiscard]] Tensor log_ndtr(const Tensor& input);
[[nodiscard]] Tensor ndtri(const Tensor& input);
/// input · log1p(other), and 0 where `input` is 0.
[[nodiscard]] Tensor xlog1py(const Tensor& input, const TensorOrScalar& other);
/// Hurwitz's zeta function: the sum of (k + other)^−input over k ≥ 0. It has no derivative by `input`.
[[nodiscard]] Tensor zeta(const Tensor& input, const TensorOrScalar& other);

}  // namespace special
}  // namespace reel
