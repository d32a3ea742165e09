// The ops whose result is, for each element, one of their operands.
#include "reel/ops/creation/factory.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/typing.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

// At a bound the input gets the whole gradient, where maximum and minimum would share it.
Tensor clamp_min_into(Target target, const Tensor& input, const TensorOrScalar& min) {
  static const Formula formula(
      "clamp_min", [](Value x, Value low) { return maximum(x, low); },
      [](Value x, Value low, Value /*y*/, Value grad) {
        return Values{where(x >= low, grad, 0), where(x < low, grad, 0)};
      });
  return compute(target, formula, {input, min}, Takes::anything);
}

Tensor clamp_max_into(Target target, const Tensor& input, const TensorOrScalar& max) {
  static const Formula formula(
      "clamp_max", [](Value x, Value high) { return minimum(x, high); },
      [](Value x, Value high, Value /*y*/, Value grad) {
        return Values{where(x <= high, grad, 0), where(x > high, grad, 0)};
      });
  return compute(target, formula, {input, max}, Takes::anything);
}

Tensor clamp_into(Target target, const Tensor& input, const std::optional<TensorOrScalar>& min,
                  const std::optional<TensorOrScalar>& max) {
  static const Formula formula(
      "clamp", [](Value x, Value low, Value high) { return minimum(maximum(x, low), high); },
      [](Value x, Value low, Value high, Value /*y*/, Value grad) {
        return Values{where(x >= low && x <= high, grad, 0), where(x < low && low < high, grad, 0),
                      where(x > high || high < low, grad, 0)};
      });
  if (!min && !max) fail("clamp", "give min, max or both");
  if (!max) return clamp_min_into(target, input, *min);
  if (!min) return clamp_max_into(target, input, *max);
  return compute(target, formula, {input, *min, *max}, Takes::numbers);
}

std::optional<TensorOrScalar> bound(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return tensor;
}

void check_mask(const char* op, const char* what, const Tensor& mask) {
  check_defined(op, what, mask);
  if (mask.dtype() != bool_) fail(op, "{} must be bool, not {}; compare it with 0", what, mask.dtype());
}

Tensor masked_fill_into(Target target, const Tensor& input, const Tensor& mask, const TensorOrScalar& value) {
  static const Formula formula("masked_fill", [](Value x, Value chosen, Value fill) { return where(chosen, fill, x); });
  check_defined("masked_fill", "input", input);
  check_mask("masked_fill", "mask", mask);
  if (value.is_tensor()) {
    check_rank("masked_fill", "value", value.tensor(), 0);
  } else {
    check_fits("masked_fill", value.scalar(), input.dtype());
  }
  return compute(target, formula, {input, mask, value}, input.dtype());
}

}  // namespace

Tensor maximum(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("maximum", expr::maximum);
  return compute(nullptr, formula, {input, other}, Takes::anything);
}

Tensor minimum(const Tensor& input, const Tensor& other) {
  static const Formula formula = binary("minimum", expr::minimum);
  return compute(nullptr, formula, {input, other}, Takes::anything);
}

Tensor where(const Tensor& condition, const TensorOrScalar& input, const TensorOrScalar& other) {
  static const Formula formula("where", [](Value chosen, Value a, Value b) { return where(chosen, a, b); });
  check_mask("where", "condition", condition);
  return compute(nullptr, formula, {condition, input, other}, result_dtype("where", Takes::anything, {input, other}));
}

Tensor clamp(const Tensor& input, std::optional<Scalar> min, std::optional<Scalar> max) {
  return clamp_into(nullptr, input, min, max);
}
Tensor clamp(const Tensor& input, const Tensor& min, const Tensor& max) {
  return clamp_into(nullptr, input, bound(min), bound(max));
}
Tensor clamp_min(const Tensor& input, const TensorOrScalar& min) { return clamp_min_into(nullptr, input, min); }
Tensor clamp_max(const Tensor& input, const TensorOrScalar& max) { return clamp_max_into(nullptr, input, max); }
Tensor masked_fill(const Tensor& input, const Tensor& mask, const TensorOrScalar& value) {
  return masked_fill_into(nullptr, input, mask, value);
}

Tensor Tensor::maximum(const Tensor& other) const { return reel::maximum(*this, other); }
Tensor Tensor::minimum(const Tensor& other) const { return reel::minimum(*this, other); }
Tensor Tensor::clamp(std::optional<Scalar> min, std::optional<Scalar> max) const {
  return reel::clamp(*this, min, max);
}
Tensor Tensor::clamp(const Tensor& min, const Tensor& max) const { return reel::clamp(*this, min, max); }
Tensor Tensor::clamp_min(const TensorOrScalar& min) const { return reel::clamp_min(*this, min); }
Tensor Tensor::clamp_max(const TensorOrScalar& max) const { return reel::clamp_max(*this, max); }
Tensor Tensor::masked_fill(const Tensor& mask, const TensorOrScalar& value) const {
  return reel::masked_fill(*this, mask, value);
}

Tensor Tensor::clamp_(std::optional<Scalar> min, std::optional<Scalar> max) const {
  return clamp_into(this, *this, min, max);
}
Tensor Tensor::clamp_min_(const TensorOrScalar& min) const { return clamp_min_into(this, *this, min); }
Tensor Tensor::clamp_max_(const TensorOrScalar& max) const { return clamp_max_into(this, *this, max); }
Tensor Tensor::masked_fill_(const Tensor& mask, const TensorOrScalar& value) const {
  return masked_fill_into(this, *this, mask, value);
}

}  // namespace reel
