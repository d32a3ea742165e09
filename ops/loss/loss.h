#pragma once

#include <string>

#include "reel/tensor/tensor.h"

// Losses. `reduction` is "mean", "sum" or "none". Input and target never broadcast: other shapes are an error.
// Under Autocast every loss is float32. CTC is in ops/ctc.
namespace reel {

struct NllLossOptions {
  Tensor weight{};              ///< one for each class; the mean divides by the sum of the targets' weights
  int64_t ignore_index = -100;  ///< a target with this value adds nothing to the loss, nor to the mean's divisor
  std::string reduction = "mean";
};

struct CrossEntropyOptions {
  Tensor weight{};
  int64_t ignore_index = -100;
  std::string reduction = "mean";
  double label_smoothing = 0;  ///< the share of each target that is spread evenly over all classes
};

struct LossOptions {
  std::string reduction = "mean";
  Tensor weight{};  ///< of the input's shape; the mean divides by its sum
};

struct SmoothL1LossOptions {
  std::string reduction = "mean";
  double beta = 1;
};

struct HuberLossOptions {
  std::string reduction = "mean";
  double delta = 1;
  Tensor weight{};  ///< of the input's shape; the mean still divides by the number of elements
};

struct BinaryCrossEntropyOptions {
  Tensor weight{};  ///< broadcasts to the input
  std::string reduction = "mean";
};

struct BinaryCrossEntropyWithLogitsOptions {
  Tensor weight{};  ///< broadcasts to the input
  std::string reduction = "mean";
  Tensor pos_weight{};  ///< multiplies the loss of positive examples, and broadcasts to the input
};

struct KlDivOptions {
  std::string reduction = "mean";  ///< also "batchmean", the sum over size(0), which is the divergence itself
  bool log_target = false;
};

/// Minus the log-probability of each target class. `input` is [classes] or [batch, classes, ...], and `target` holds
/// class indices in the input's shape less the classes.
[[nodiscard]] Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options = {});

/// nll_loss of log_softmax, without ever storing the latter. `target` holds class indices as for nll_loss, or
/// probabilities in the input's shape.
[[nodiscard]] Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});

/// (input - target)².
[[nodiscard]] Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
/// |input - target|.
[[nodiscard]] Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
/// d² / (2 beta) where the distance d is below beta, else d - beta / 2.
[[nodiscard]] Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});
/// d² / 2 where the distance d is below delta, else delta * (d - delta / 2).
[[nodiscard]] Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

/// For probabilities. Each logarithm is clamped at -100, so the loss is finite.
[[nodiscard]] Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                                          const BinaryCrossEntropyOptions& options = {});
/// binary_cross_entropy of sigmoid(input), but accurate for logits of any size.
[[nodiscard]] Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                                      const BinaryCrossEntropyWithLogitsOptions& options = {});

/// target * (log(target) - input), for an `input` of log-probabilities.
[[nodiscard]] Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options = {});

}  // namespace reel
