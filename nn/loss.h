#pragma once

#include <utility>

#include "reel/nn/module.h"
#include "reel/ops/loss/loss.h"

// Each module takes the options of its function: `nn::CrossEntropyLoss criterion({.label_smoothing = 0.1})`.
namespace reel::detail {

/// Tensors among the options become buffers of the same names, so that they move and are saved with the module.
template <class Options, Tensor (*Function)(const Tensor&, const Tensor&, const Options&)>
class LossWith : public nn::Callable<LossWith<Options, Function>> {
 public:
  LossWith() = default;
  explicit LossWith(Options settings) : options_(std::move(settings)) {
    if constexpr (requires { options_.weight; }) options_.weight = this->buffer("weight", options_.weight);
    if constexpr (requires { options_.pos_weight; })
      options_.pos_weight = this->buffer("pos_weight", options_.pos_weight);
  }

  Tensor forward(const Tensor& input, const Tensor& target) const { return Function(input, target, options_); }
  [[nodiscard]] const Options& options() const { return options_; }

 private:
  Options options_;
};

}  // namespace reel::detail

namespace reel::nn {

struct BCELoss : detail::LossWith<BinaryCrossEntropyOptions, binary_cross_entropy> {
  using LossWith::LossWith;
};
struct BCEWithLogitsLoss : detail::LossWith<BinaryCrossEntropyWithLogitsOptions, binary_cross_entropy_with_logits> {
  using LossWith::LossWith;
};
struct CrossEntropyLoss : detail::LossWith<CrossEntropyOptions, cross_entropy> {
  using LossWith::LossWith;
};
struct HuberLoss : detail::LossWith<HuberLossOptions, huber_loss> {
  using LossWith::LossWith;
};
struct KLDivLoss : detail::LossWith<KlDivOptions, kl_div> {
  using LossWith::LossWith;
};
struct L1Loss : detail::LossWith<LossOptions, l1_loss> {
  using LossWith::LossWith;
};
struct MSELoss : detail::LossWith<LossOptions, mse_loss> {
  using LossWith::LossWith;
};
struct NLLLoss : detail::LossWith<NllLossOptions, nll_loss> {
  using LossWith::LossWith;
};
struct SmoothL1Loss : detail::LossWith<SmoothL1LossOptions, smooth_l1_loss> {
  using LossWith::LossWith;
};

}  // namespace reel::nn
