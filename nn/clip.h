#pragma once

#include <vector>

#include "reel/tensor/tensor.h"

// Gradient clipping. Parameters without a gradient are passed over, and nothing synchronizes.
namespace reel::nn {

struct ClipGradNormOptions {
  double norm_type = 2;             ///< positive, or infinity for the largest magnitude
  bool error_if_nonfinite = false;  ///< true synchronizes
};

/// Scales the gradients so that their norm, taken over all of them together, is at most `max_norm`. Returns the norm
/// that they had, as a float32 scalar, or float64 if a gradient is.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, const ClipGradNormOptions& options = {});

/// Clamps every element of the gradients to [-clip_value, clip_value].
void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value);

}  // namespace reel::nn
