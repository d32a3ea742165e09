#pragma once

#include "reel/ops/arrange/arrange.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/index/index.h"
#include "reel/ops/view/view.h"

// NumPy's names, which PyTorch has too. An error names the op behind the alias.
namespace reel {

[[nodiscard]] inline Tensor absolute(const Tensor& input) { return abs(input); }
[[nodiscard]] inline Tensor negative(const Tensor& input) { return neg(input); }
[[nodiscard]] inline Tensor arcsin(const Tensor& input) { return asin(input); }
[[nodiscard]] inline Tensor arccos(const Tensor& input) { return acos(input); }
[[nodiscard]] inline Tensor arctan(const Tensor& input) { return atan(input); }
[[nodiscard]] inline Tensor arcsinh(const Tensor& input) { return asinh(input); }
[[nodiscard]] inline Tensor arccosh(const Tensor& input) { return acosh(input); }
[[nodiscard]] inline Tensor arctanh(const Tensor& input) { return atanh(input); }
[[nodiscard]] inline Tensor arctan2(const Tensor& input, const Tensor& other) { return atan2(input, other); }
[[nodiscard]] inline Tensor multiply(const Tensor& input, const TensorOrScalar& other) { return mul(input, other); }
[[nodiscard]] inline Tensor true_divide(const Tensor& input, const TensorOrScalar& other) { return div(input, other); }
[[nodiscard]] inline Tensor subtract(const Tensor& input, const TensorOrScalar& other,
                                     const AlphaOptions& options = {}) {
  return sub(input, other, options);
}
[[nodiscard]] inline Tensor divide(const Tensor& input, const TensorOrScalar& other, const DivOptions& options = {}) {
  return div(input, other, options);
}
[[nodiscard]] inline Tensor clip(const Tensor& input, std::optional<Scalar> min, std::optional<Scalar> max = {}) {
  return clamp(input, min, max);
}
[[nodiscard]] inline Tensor concat(const TensorList& tensors, int64_t dim = 0) { return cat(tensors, dim); }
[[nodiscard]] inline Tensor concatenate(const TensorList& tensors, int64_t dim = 0) { return cat(tensors, dim); }
[[nodiscard]] inline Tensor ravel(const Tensor& input) { return flatten(input).contiguous(); }
[[nodiscard]] inline Tensor swapaxes(const Tensor& input, int64_t axis0, int64_t axis1) {
  return transpose(input, axis0, axis1);
}
[[nodiscard]] inline Tensor moveaxis(const Tensor& input, const Dims& source, const Dims& destination) {
  return movedim(input, source, destination);
}
[[nodiscard]] inline Tensor argwhere(const Tensor& input) { return nonzero(input); }

}  // namespace reel
