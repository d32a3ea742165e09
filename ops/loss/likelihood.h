#pragma once

#include <string>

#include "reel/tensor/tensor.h"

// Negative log-likelihoods of a target, which broadcasts to the input. `reduction` is "mean", "sum" or "none".
namespace reel {

struct PoissonNllLossOptions {
  bool log_input = true;  ///< whether `input` is the logarithm of the rate
  bool full = false;      ///< adds Stirling's approximation of log(target!)
  double eps = 1e-8;      ///< is added to a rate before its logarithm is taken
  std::string reduction = "mean";
};

/// rate − target · log(rate).
[[nodiscard]] Tensor poisson_nll_loss(const Tensor& input, const Tensor& target,
                                      const PoissonNllLossOptions& options = {});

struct GaussianNllLossOptions {
  bool full = false;  ///< adds the constant log(2π) / 2
  double eps = 1e-6;  ///< the least variance; the gradient passes this bound
  std::string reduction = "mean";
};

/// (log(var) + (input − target)² / var) / 2. `var` broadcasts to the input, or lacks only its last dimension.
[[nodiscard]] Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const TensorOrScalar& var,
                                       const GaussianNllLossOptions& options = {});

}  // namespace reel
