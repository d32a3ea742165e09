#include "reel/ops/elementwise/typing.h"

namespace reel::detail {
namespace {

NumberKind kind_of(DType dtype) { return info_of(dtype).kind; }

}  // namespace

DType result_dtype(const char* op, Takes takes, const Inputs& operands) {
  for (const Input& operand : operands) {
    if (operand.tensor != nullptr && !operand.tensor->defined()) fail(op, "an operand is an undefined tensor");
  }
  const DType dtype = promoted_dtype(operands);
  const bool floating = is_floating_point(dtype);
  if (takes == Takes::numbers && dtype == bool_) fail(op, "is not defined for bool; convert with to(), or use ! & | ^");
  if (takes == Takes::integers && is_differentiable(dtype)) fail(op, "takes integers or bool, not {}", dtype);
  if (takes == Takes::floats && !floating) fail(op, "takes floating-point tensors, not {}; convert with to()", dtype);
  if (takes == Takes::counts && dtype == bool_) return int64;
  return takes == Takes::reals && !is_differentiable(dtype) ? float32 : dtype;
}

Tensor compute(Target target, const Formula& formula, const Inputs& inputs, DType dtype, Precision precision) {
  if (target == nullptr) {
    return apply(formula, inputs, {.dtype = precision == Precision::keep ? dtype : autocast_dtype(precision, dtype)});
  }
  if (kind_of(dtype) > kind_of(target->dtype())) {
    fail(formula.name(), "the result is {}, which cannot be written in place to {}; use the form without _", dtype,
         target->dtype());
  }
  return apply_in_place(*target, formula, inputs, {.dtype = dtype});
}

Formula unary(const char* name, Value (*function)(Value)) {
  return {name, [function](Value x) { return function(x); }};
}

Formula binary(const char* name, Value (*function)(Value, Value)) {
  return {name, [function](Value a, Value b) { return function(a, b); }};
}

}  // namespace reel::detail
