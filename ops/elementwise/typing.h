#pragma once

#include "reel/autograd/apply.h"

// What the elementwise ops share: the dtype of a result, and where it goes.
namespace reel::detail {

/// The dtypes that an op takes. The result has the dtype to which the operands promote.
enum class Takes : uint8_t {
  anything,
  numbers,   ///< refuses bool_
  integers,  ///< refuses floating-point types
  floats,    ///< refuses integers and bool_
  counts,    ///< converts bool_ to int64
  reals,     ///< converts integers and bool_ to float32
};

/// The tensor that an in-place form writes to. Null asks for a new one.
using Target = const Tensor*;

DType result_dtype(const char* op, Takes takes, const Inputs& operands);

/// Applies `formula` in `dtype`. Autocast leaves writes in place alone.
Tensor compute(Target target, const Formula& formula, const Inputs& inputs, DType dtype,
               Precision precision = Precision::keep);

/// The same when all the inputs are operands, which decide the dtype together.
inline Tensor compute(Target target, const Formula& formula, const Inputs& inputs, Takes takes,
                      Precision precision = Precision::keep) {
  return compute(target, formula, inputs, result_dtype(formula.name(), takes, inputs), precision);
}

/// Formulas of plain functions, which all share one instance of Formula's constructor.
Formula unary(const char* name, Value (*function)(Value));
Formula binary(const char* name, Value (*function)(Value, Value));

}  // namespace reel::detail
