#include "reel/ops/complex/complex.h"

#include <numbers>

#include "reel/autograd/complex.h"
#include "reel/ops/composite.h"
#include "reel/ops/elementwise/typing.h"

namespace reel {

using namespace detail;

namespace {

void check_part(const char* op, std::string_view what, const Tensor& part) {
  if (part.dtype() != float32 && part.dtype() != float64) {
    fail(op, "{} must be float32 or float64, but is {}", what, part.dtype());
  }
}

void check_complex(const char* op, const Tensor& input) {
  check_defined(op, "input", input);
  if (!input.is_complex()) fail(op, "input must be complex, but is {}", input.dtype());
}

Tensor from_parts(const char* op, const Named& first, const Named& second, const Formula* formula) {
  return composite(op, {first, second}, [&] {
    check_part(op, first.what, first.tensor);
    check_same_dtype(op, {first, second});
    TensorList parts{first.tensor, second.tensor};
    if (formula != nullptr) parts = apply_all(*formula, {first.tensor, second.tensor});
    return join_complex(parts[0], parts[1]);
  });
}

/// A formula of the real and the imaginary part, which gives both anew.
Tensor mapped(const Formula& formula, const Tensor& input) {
  const TensorList parts = split_complex(input);
  const TensorList results = apply_all(formula, {parts[0], parts[1]});
  return join_complex(results[0], results[1]);
}

}  // namespace

Tensor complex(const Tensor& real_part, const Tensor& imaginary_part) {
  return from_parts("complex", {"the real part", real_part}, {"the imaginary part", imaginary_part}, nullptr);
}

Tensor polar(const Tensor& modulus, const Tensor& argument) {
  static const Formula formula("polar", [](Value r, Value phi) { return Values{r * cos(phi), r * sin(phi)}; });
  return from_parts("polar", {"the modulus", modulus}, {"the argument", argument}, &formula);
}

Tensor real(const Tensor& input) {
  check_defined("real", "input", input);
  return input.is_complex() ? as_real(input).select(-1, 0) : input;
}

Tensor imag(const Tensor& input) {
  check_complex("imag", input);
  return as_real(input).select(-1, 1);
}

Tensor view_as_real(const Tensor& input) {
  check_complex("view_as_real", input);
  return as_real(input);
}

Tensor view_as_complex(const Tensor& input) {
  constexpr const char* op = "view_as_complex";
  check_defined(op, "input", input);
  check_part(op, "input", input);
  if (input.dim() == 0 || input.size(-1) != 2) fail(op, "input must be [..., 2], but is {}", input.shape());
  if (!lies_in_pairs(input)) {
    fail(op, "the pairs of input {} with strides {} are not side by side; call contiguous() first", input.shape(),
         input.strides());
  }
  return as_complex(input);
}

Tensor conj(const Tensor& input) {
  static const Formula formula("conj", [](Value x, Value y) { return Values{x, -y}; });
  check_defined("conj", "input", input);
  return input.is_complex() ? mapped(formula, input) : input;
}

Tensor angle(const Tensor& input) {
  static const Formula of_real =
      unary("angle", [](Value x) { return where(isnan(x), detach(x), where(x < 0, std::numbers::pi, 0)); });
  static const Formula of_complex = binary("angle", expr::atan2);
  check_defined("angle", "input", input);
  if (!input.is_complex()) return compute(nullptr, of_real, {input}, Takes::reals);
  const TensorList parts = split_complex(input);
  return apply(of_complex, {parts[1], parts[0]});
}

Tensor sgn(const Tensor& input) {
  static const Formula formula("sgn", [](Value x, Value y) {
    const Value size = hypot(x, y);
    const Value divisor = where(size == 0, 1, size);
    return Values{where(size == 0, 0, x / divisor), where(size == 0, 0, y / divisor)};
  });
  check_defined("sgn", "input", input);
  return input.is_complex() ? mapped(formula, input) : input.sign();
}

Tensor Tensor::conj() const { return reel::conj(*this); }
Tensor Tensor::angle() const { return reel::angle(*this); }
Tensor Tensor::mH() const {
  return composite("mH", {{"the tensor", *this}}, [&] { return mT().conj(); });
}

}  // namespace reel
