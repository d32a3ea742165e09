#include "reel/ops/loss/loss.h"

#include "parity/parity.h"
#include "reel/ops/loss/likelihood.h"
#include "reel/ops/loss/margin.h"

namespace reel::parity {
namespace {

/// PyTorch's two older switches override `reduction`.
std::string reduction(Args& a) {
  const std::string named = a.text("reduction", "mean");
  const bool averages = a.flag("size_average", true);
  const bool reduces = a.flag("reduce", true);
  if (!a.has("size_average") && !a.has("reduce")) return named;
  if (!reduces) return "none";
  return averages ? "mean" : "sum";
}

template <class Options>
Function loss(Tensor (*function)(const Tensor&, const Tensor&, const Options&),
              std::type_identity_t<Options (*)(Args&)> options) {
  return [=](Args& a) -> TensorList { return {function(a.tensor("input"), a.tensor("target"), options(a))}; };
}

LossOptions weighted(Args& a) { return {reduction(a), a.tensor("weight")}; }
NllLossOptions nll(Args& a) { return {a.tensor("weight"), a.integer("ignore_index", -100), reduction(a)}; }
CrossEntropyOptions smoothed(Args& a) {
  return {a.tensor("weight"), a.integer("ignore_index", -100), reduction(a), a.real("label_smoothing", 0)};
}
SmoothL1LossOptions beta(Args& a) { return {reduction(a), a.real("beta", 1)}; }
HuberLossOptions delta(Args& a) { return {reduction(a), a.real("delta", 1), a.tensor("weight")}; }
BinaryCrossEntropyOptions binary(Args& a) { return {a.tensor("weight"), reduction(a)}; }
BinaryCrossEntropyWithLogitsOptions logits(Args& a) {
  return {a.tensor("weight"), reduction(a), a.tensor("pos_weight")};
}
KlDivOptions divergence(Args& a) { return {reduction(a), a.flag("log_target")}; }

const Functions losses{{"binary_cross_entropy", loss(binary_cross_entropy, binary)},
                       {"binary_cross_entropy_with_logits", loss(binary_cross_entropy_with_logits, logits)},
                       {"cross_entropy", loss(cross_entropy, smoothed)},
                       {"huber_loss", loss(huber_loss, delta)},
                       {"kl_div", loss(kl_div, divergence)},
                       {"l1_loss", loss(l1_loss, weighted)},
                       {"mse_loss", loss(mse_loss, weighted)},
                       {"nll_loss", loss(nll_loss, nll)},
                       {"smooth_l1_loss", loss(smooth_l1_loss, beta)}};

const Functions margins_and_likelihoods{
    PARITY("cosine_embedding_loss", cosine_embedding_loss(a.tensor("input1"), a.tensor("input2"), a.tensor("target"),
                                                          {a.real("margin", 0), reduction(a)})),
    PARITY("gaussian_nll_loss", gaussian_nll_loss(x(), a.tensor("target"), a.tensor_or_scalar("var"),
                                                  {a.flag("full"), a.real("eps", 1e-6), reduction(a)})),
    PARITY("hinge_embedding_loss", hinge_embedding_loss(x(), a.tensor("target"), {a.real("margin", 1), reduction(a)})),
    PARITY("margin_ranking_loss", margin_ranking_loss(a.tensor("input1"), a.tensor("input2"), a.tensor("target"),
                                                      {a.real("margin", 0), reduction(a)})),
    PARITY("multi_margin_loss",
           multi_margin_loss(x(), a.tensor("target"),
                             {a.integer("p", 1), a.real("margin", 1), a.tensor("weight"), reduction(a)})),
    PARITY("multilabel_margin_loss", multilabel_margin_loss(x(), a.tensor("target"), {reduction(a)})),
    PARITY("multilabel_soft_margin_loss",
           multilabel_soft_margin_loss(x(), a.tensor("target"), {a.tensor("weight"), reduction(a)})),
    PARITY("poisson_nll_loss",
           poisson_nll_loss(x(), a.tensor("target"),
                            {a.flag("log_input", true), a.flag("full"), a.real("eps", 1e-8), reduction(a)})),
    PARITY("soft_margin_loss", soft_margin_loss(x(), a.tensor("target"), {reduction(a)})),
    PARITY("triplet_margin_loss", triplet_margin_loss(a.tensor("anchor"), a.tensor("positive"), a.tensor("negative"),
                                                      {a.real("margin", 1), a.real("p", 2), a.real("eps", 1e-6),
                                                       a.flag("swap"), reduction(a)})),
};

}  // namespace
}  // namespace reel::parity
