#pragma once

#include "reel/autograd/apply.h"
#include "reel/autograd/complex.h"
#include "reel/ops/loss/reduction.h"

// What the losses share that are computed for each element first, and then reduced.
namespace reel::detail {

/// `formula` in the precision of a loss.
inline Tensor each_loss(const Formula& formula, const Inputs& inputs) {
  return apply(formula, inputs, {.dtype = autocast_dtype(Precision::full, promoted_dtype(inputs))});
}

inline Tensor reduced_loss(const char* op, const Tensor& losses, std::string_view reduction) {
  check_not_complex(op, "every argument", losses);
  const LossReduction how = loss_reduction(op, reduction);
  return how == LossReduction::none ? losses : how == LossReduction::sum ? losses.sum() : losses.mean();
}

/// Refuses a target that would enlarge the result, which is nearly always a mistake such as [n] against [n, 1].
inline void check_broadcasts_to(const char* op, std::string_view what, const Tensor& tensor, const Shape& shape) {
  if (!broadcasts_to(tensor.shape(), shape)) fail(op, "{} {} does not broadcast to {}", what, tensor.shape(), shape);
}

}  // namespace reel::detail
