#pragma once

#include <optional>
#include <string>

#include "reel/tensor/tensor.h"

// Activations of floating-point tensors. relu, tanh and sigmoid are in ops/elementwise.
namespace reel {

struct InplaceOptions {
  bool inplace = false;  ///< writes the result into the input, and returns that
};

struct EluOptions {
  double alpha = 1;
  bool inplace = false;
};

struct GeluOptions {
  std::string approximate = "none";  ///< or "tanh"
};

struct GluOptions {
  int64_t dim = -1;
};

struct HardtanhOptions {
  double min_val = -1;
  double max_val = 1;
  bool inplace = false;
};

struct LeakyReluOptions {
  double negative_slope = 0.01;
  bool inplace = false;
};

struct ShrinkOptions {
  double lambd = 0.5;
};

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;  ///< where beta * x is larger, the result is x
};

/// x where x > 0, else alpha * (exp(x) - 1).
[[nodiscard]] Tensor elu(const Tensor& input, const EluOptions& options = {});
/// x where x > 0, else alpha * (exp(x / alpha) - 1).
[[nodiscard]] Tensor celu(const Tensor& input, const EluOptions& options = {});
/// elu with the alpha and the scale that keep mean 0 and variance 1 (Klambauer et al., 2017).
[[nodiscard]] Tensor selu(const Tensor& input, const InplaceOptions& options = {});

/// x times the standard normal distribution function of x.
[[nodiscard]] Tensor gelu(const Tensor& input, const GeluOptions& options = {});
/// x * sigmoid(x).
[[nodiscard]] Tensor silu(const Tensor& input, const InplaceOptions& options = {});
/// x * tanh(softplus(x)).
[[nodiscard]] Tensor mish(const Tensor& input, const InplaceOptions& options = {});
/// a * sigmoid(b), where a and b are the two halves of `input` along `dim`.
[[nodiscard]] Tensor glu(const Tensor& input, const GluOptions& options = {});

/// x limited to [min_val, max_val]. Unlike clamp's, the gradient is 0 at the bounds themselves.
[[nodiscard]] Tensor hardtanh(const Tensor& input, const HardtanhOptions& options = {});
/// hardtanh between 0 and 6.
[[nodiscard]] Tensor relu6(const Tensor& input, const InplaceOptions& options = {});
/// relu6(x + 3) / 6.
[[nodiscard]] Tensor hardsigmoid(const Tensor& input, const InplaceOptions& options = {});
/// x * hardsigmoid(x).
[[nodiscard]] Tensor hardswish(const Tensor& input, const InplaceOptions& options = {});

/// x where x > 0, else negative_slope * x.
[[nodiscard]] Tensor leaky_relu(const Tensor& input, const LeakyReluOptions& options = {});
/// leaky_relu with a learned slope: `weight` holds one in all, or one for each channel (dimension 1).
[[nodiscard]] Tensor prelu(const Tensor& input, const Tensor& weight);
/// x where x > limit, else `value`.
[[nodiscard]] Tensor threshold(const Tensor& input, double limit, double value, const InplaceOptions& options = {});

/// log(sigmoid(x)), without overflow.
[[nodiscard]] Tensor logsigmoid(const Tensor& input);
/// log(1 + exp(beta * x)) / beta. Float32 under Autocast.
[[nodiscard]] Tensor softplus(const Tensor& input, const SoftplusOptions& options = {});
/// x / (1 + |x|).
[[nodiscard]] Tensor softsign(const Tensor& input);

/// 0 where |x| <= lambd, else x.
[[nodiscard]] Tensor hardshrink(const Tensor& input, const ShrinkOptions& options = {});
/// x moved towards 0 by lambd, and no further than 0.
[[nodiscard]] Tensor softshrink(const Tensor& input, const ShrinkOptions& options = {});
/// x - tanh(x).
[[nodiscard]] Tensor tanhshrink(const Tensor& input);

}  // namespace reel
