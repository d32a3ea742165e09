#include "reel/ops/loss/loss.h"

#include "parity/parity.h"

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

}  // namespace
}  // namespace reel::parity
