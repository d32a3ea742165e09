#pragma once

#include "reel/autograd/autocast.h"
#include "reel/autograd/record.h"
#include "reel/compiler/expr/formula.h"

// Formulas as differentiable ops. The backward pass is one more formula, so derivatives of every order exist, and the
// tape saves only the inputs and outputs that the needed gradients read.
namespace reel::detail {

TensorList apply_all(const Formula& formula, const Inputs& inputs, const Evaluation& how = {});
inline Tensor apply(const Formula& formula, const Inputs& inputs, const Evaluation& how = {}) {
  return std::move(apply_all(formula, inputs, how)[0]);
}

/// Writes the one output into `target`, which may be among the inputs, and returns it.
Tensor apply_in_place(const Tensor& target, const Formula& formula, const Inputs& inputs, const Evaluation& how = {});

// The few ops that the tape itself needs.
Tensor sum_of_two(const Tensor& a, const Tensor& b, std::optional<DType> dtype = {});
/// Not recorded.
void add_into(const Tensor& total, const Tensor& addend);
/// A copy with that dtype, on that device.
Tensor converted(const Tensor& tensor, DType dtype, Device device);
/// Sums over the dimensions along which `shape` was broadcast.
Tensor sum_to(const Tensor& tensor, const Shape& shape, std::optional<DType> dtype = {});

}  // namespace reel::detail
