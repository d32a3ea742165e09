#pragma once

#include <string>

#include "reel/tensor/tensor.h"

// Losses that ask for a margin between scores or distances. `reduction` is "mean", "sum" or "none".
namespace reel {

struct MarginLossOptions {
  double margin = 0;
  std::string reduction = "mean";
};

struct HingeEmbeddingLossOptions {
  double margin = 1;
  std::string reduction = "mean";
};

struct ReductionOptions {
  std::string reduction = "mean";
};

struct MultiMarginLossOptions {
  int64_t p = 1;  ///< or 2
  double margin = 1;
  Tensor weight{};  ///< one for each class
  std::string reduction = "mean";
};

struct MultilabelSoftMarginLossOptions {
  Tensor weight{};  ///< one for each class
  std::string reduction = "mean";
};

struct TripletMarginLossOptions {
  double margin = 1;
  double p = 2;
  double eps = 1e-6;
  bool swap = false;  ///< measures the negative from the positive, if that is closer than the anchor
  std::string reduction = "mean";
};

/// max(0, margin − target · (input1 − input2)), for targets of ±1.
[[nodiscard]] Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                                         const MarginLossOptions& options = {});
/// `input` where the target is 1, and max(0, margin − input) where it is −1.
[[nodiscard]] Tensor hinge_embedding_loss(const Tensor& input, const Tensor& target,
                                          const HingeEmbeddingLossOptions& options = {});
/// 1 − cos where the target is 1, and max(0, cos − margin) where it is −1, for the rows of two matrices.
[[nodiscard]] Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                                           const MarginLossOptions& options = {});
/// max(0, margin + d(anchor, positive) − d(anchor, negative)), where d is pairwise_distance.
[[nodiscard]] Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                                         const TripletMarginLossOptions& options = {});
/// log(1 + exp(−target · input)).
[[nodiscard]] Tensor soft_margin_loss(const Tensor& input, const Tensor& target, const ReductionOptions& options = {});

// These take scores [classes] or [batch, classes], and divide each sample's loss by the number of classes.

/// The sum of max(0, margin − input[target] + input[i])^p over the other classes.
[[nodiscard]] Tensor multi_margin_loss(const Tensor& input, const Tensor& target,
                                       const MultiMarginLossOptions& options = {});
/// The same with margin 1, for each class that a row of `target` lists before its first −1, against all unlisted ones.
[[nodiscard]] Tensor multilabel_margin_loss(const Tensor& input, const Tensor& target,
                                            const ReductionOptions& options = {});
/// The sum of each class's binary cross entropy with logits.
[[nodiscard]] Tensor multilabel_soft_margin_loss(const Tensor& input, const Tensor& target,
                                                 const MultilabelSoftMarginLossOptions& options = {});

}  // namespace reel
