#pragma once

#include <utility>

#include "reel/nn/module.h"
#include "reel/ops/loss/likelihood.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/loss/margin.h"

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

/// A loss of three tensors.
template <class Options, auto Function>
class LossOfThree : public nn::Callable<LossOfThree<Options, Function>> {
 public:
  LossOfThree() = default;
  explicit LossOfThree(Options settings) : options_(std::move(settings)) {}

  template <class Third>
  Tensor forward(const Tensor& first, const Tensor& second, const Third& third) const {
    return Function(first, second, third, options_);
  }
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
struct HingeEmbeddingLoss : detail::LossWith<HingeEmbeddingLossOptions, hinge_embedding_loss> {
  using LossWith::LossWith;
};
struct MultiLabelMarginLoss : detail::LossWith<ReductionOptions, multilabel_margin_loss> {
  using LossWith::LossWith;
};
struct MultiLabelSoftMarginLoss : detail::LossWith<MultilabelSoftMarginLossOptions, multilabel_soft_margin_loss> {
  using LossWith::LossWith;
};
struct MultiMarginLoss : detail::LossWith<MultiMarginLossOptions, multi_margin_loss> {
  using LossWith::LossWith;
};
struct PoissonNLLLoss : detail::LossWith<PoissonNllLossOptions, poisson_nll_loss> {
  using LossWith::LossWith;
};
struct SoftMarginLoss : detail::LossWith<ReductionOptions, soft_margin_loss> {
  using LossWith::LossWith;
};

struct CosineEmbeddingLoss : detail::LossOfThree<MarginLossOptions, cosine_embedding_loss> {
  using LossOfThree::LossOfThree;
};
struct GaussianNLLLoss : detail::LossOfThree<GaussianNllLossOptions, gaussian_nll_loss> {
  using LossOfThree::LossOfThree;
};
struct MarginRankingLoss : detail::LossOfThree<MarginLossOptions, margin_ranking_loss> {
  using LossOfThree::LossOfThree;
};
struct TripletMarginLoss : detail::LossOfThree<TripletMarginLossOptions, triplet_margin_loss> {
  using LossOfThree::LossOfThree;
};

}  // namespace reel::nn
