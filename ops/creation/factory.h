#pragma once

#include <string_view>

#include "reel/tensor/tensor.h"

// What the ops that make new tensors share. `op` names the caller in errors.
namespace reel::detail {

/// A tensor for the caller to fill. It is not yet marked as requiring a gradient: finished() does that.
Tensor uninitialized(std::string_view op, const Shape& shape, const TensorOptions& options, DType default_dtype);
Tensor uninitialized_like(std::string_view op, const Tensor& model, const TensorOptions& options);

inline Tensor finished(Tensor tensor, bool requires_grad) {
  if (requires_grad) tensor.requires_grad_();
  return tensor;
}

/// The dtype that a plain number has on its own: bool_, int64 or float32.
inline DType natural_dtype(Scalar number) { return number.dtype() == float64 ? float32 : number.dtype(); }

/// The largest finite value of a floating-point dtype; float64's for any other.
double largest_finite(DType dtype);
/// The distance from 1 to the next value of a floating-point dtype.
constexpr double epsilon_of(DType dtype) { return 2.0 / static_cast<double>(int64_t{1} << info_of(dtype).digits); }
/// Refuses a number that would overflow `dtype`.
void check_fits(std::string_view op, Scalar value, DType dtype);

}  // namespace reel::detail
