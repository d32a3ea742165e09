#include "reel/optim/lbfgs.h"

#include <algorithm>
#include <cmath>

#include "reel/autograd/autocast.h"
#include "reel/autograd/grad_mode.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/optim/line_search.h"
#include "reel/tensor/checks.h"

namespace reel::optim {
namespace {

using detail::fail;
using detail::LinePoint;

constexpr const char* op = "LBFGS";

/// Not dot(), which Autocast and TF32 would round.
Tensor inner_product(const Tensor& a, const Tensor& b) { return (a * b).sum(); }
double largest(const Tensor& x) { return x.numel() == 0 ? 0 : x.abs().max().item<double>(); }

/// The parameters, or their gradients, as one new vector in the dtype of the state.
Tensor flattened(const std::vector<Tensor>& params, bool gradients) {
  const DType dtype = detail::math_dtype(params[0].dtype());
  TensorList parts;
  for (const Tensor& parameter : params) {
    const Tensor part = gradients ? parameter.grad() : parameter;
    parts.push_back(part.defined() ? part.flatten().to(dtype) : parameter.new_zeros({parameter.numel()}, {dtype}));
  }
  return cat(parts);
}

void assign(const std::vector<Tensor>& params, const Tensor& values) {
  int64_t start = 0;
  for (const Tensor& parameter : params) {
    parameter.copy_(values.narrow(0, start, parameter.numel()).view(parameter.shape()));
    start += parameter.numel();
  }
}

std::vector<Hyperparameter> hyperparameters(const LBFGSOptions& options) {
  const auto iterations = static_cast<double>(options.max_iter);
  const int search = detail::choose(op, "line_search_fn", options.line_search_fn, {"", "strong_wolfe"});
  return {{"lr", options.lr, 0},
          {"max_iter", iterations, 1, 0x1p53},
          {"max_eval", options.max_eval ? static_cast<double>(*options.max_eval) : std::floor(1.25 * iterations), 1,
           0x1p54},
          {"tolerance_grad", options.tolerance_grad},
          {"tolerance_change", options.tolerance_change},
          {"history_size", static_cast<double>(options.history_size), 1, 0x1p24},
          {"strong_wolfe", static_cast<double>(search)}};
}

}  // namespace

/// The recent moves and the changes of the gradient over them. It is a ring in the state of the first parameter, so
/// that checkpoints have it.
class LBFGS::History {
 public:
  explicit History(LBFGS& optimizer)
      : optimizer_(optimizer), capacity_(static_cast<int64_t>(optimizer.param_groups()[0].get("history_size"))) {
    const std::vector<int64_t> ring = kept("ring").to_vector<int64_t>();
    if (ring[0] != capacity_) return;
    count_ = std::clamp<int64_t>(ring[1], 0, capacity_);
    next_ = std::clamp<int64_t>(ring[2], 0, capacity_ - 1);
  }

  [[nodiscard]] Tensor kept(std::string_view name) const {
    return optimizer_.state(optimizer_.param_groups()[0].params()[0], name);
  }

  /// Passes over a pair without positive curvature, which would spoil the estimate.
  void add(const Tensor& move, const Tensor& change) {
    const Tensor curvature = inner_product(move, change);
    if (!(curvature.item<double>() > 1e-10)) return;
    next_ = (next_ + 1) % capacity_;
    count_ = std::min(count_ + 1, capacity_);
    entry("old_stps", 0).copy_(move);
    entry("old_dirs", 0).copy_(change);
    entry("ro", 0).copy_(curvature.reciprocal());
    const Tensor ring = kept("ring");
    ring[0].fill_(capacity_);
    ring[1].fill_(count_);
    ring[2].fill_(next_);
  }

  /// Minus the estimate of the inverse Hessian times `gradient`, by the two-loop recursion.
  [[nodiscard]] Tensor descent(const Tensor& gradient) const {
    Tensor direction = -gradient;
    if (count_ == 0) return direction;
    std::vector<Tensor> shares;
    for (int64_t age = 0; age < count_; ++age) {
      shares.push_back(inner_product(entry("old_stps", age), direction) * entry("ro", age));
      direction.addcmul_(entry("old_dirs", age), shares.back(), {.value = -1});
    }
    direction /= entry("old_dirs", 0).square().sum() * entry("ro", 0);
    for (int64_t age = count_; age-- > 0;) {
      const Tensor projection = inner_product(entry("old_dirs", age), direction);
      direction.addcmul_(entry("old_stps", age), shares[age].addcmul(projection, entry("ro", age), {.value = -1}));
    }
    return direction;
  }

 private:
  [[nodiscard]] Tensor entry(std::string_view name, int64_t age) const {
    return kept(fmt::format("{}.{}", name, (next_ - 1 - age + capacity_) % capacity_));
  }

  LBFGS& optimizer_;
  int64_t capacity_;
  int64_t count_ = 0;
  int64_t next_ = 0;
};

LBFGS::LBFGS(const std::vector<Tensor>& params, const LBFGSOptions& options)
    : Optimizer(params, hyperparameters(options)) {}

Shape LBFGS::state_shape(const Tensor& /*parameter*/, std::string_view name) const {
  if (name == "ring") return {3};
  if (name.starts_with("ro.")) return {};
  int64_t elements = 0;
  for (const Tensor& parameter : param_groups()[0].params()) elements += parameter.numel();
  return {elements};
}

void LBFGS::step() { fail(op, "step needs a closure that computes the loss and its gradients"); }

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  if (!closure) step();
  if (param_groups().size() != 1 || param_groups()[0].params().empty()) {
    fail(op, "needs one group with parameters, but has {} groups", param_groups().size());
  }
  const ParamGroup& group = param_groups()[0];
  const std::vector<Tensor>& params = group.params();
  for (const Tensor& each : params)
    detail::check_same_device(op, {{"the first parameter", params[0]}, {"another", each}});
  const NoGrad no_grad;
  auto evaluations_left = static_cast<int64_t>(group.get("max_eval"));
  const auto compute_loss = [&] {
    --evaluations_left;
    const GradMode recording(true);
    Tensor loss = closure();
    if (!loss.defined() || loss.numel() != 1) fail(op, "the closure must return the loss, as a tensor of one element");
    return loss;
  };

  Tensor first_loss = compute_loss();
  LinePoint here{.loss = first_loss.item<double>(), .gradient = flattened(params, true)};
  const double least_change = group.get("tolerance_change");
  History history(*this);
  const Tensor last_move = history.kept("last_move");
  const Tensor last_gradient = history.kept("prev_flat_grad");
  for (auto left = static_cast<int64_t>(group.get("max_iter")); left-- > 0;) {
    if (largest(here.gradient) <= group.get("tolerance_grad")) break;
    const bool is_first = step_count(params[0]).add_(1).item<int64_t>() == 1;
    if (!is_first) history.add(last_move, here.gradient - last_gradient);
    const Tensor direction = history.descent(here.gradient);
    last_gradient.copy_(here.gradient);
    last_move.zero_();
    here.distance = 0;
    here.slope = inner_product(here.gradient, direction).item<double>();
    if (!std::isfinite(here.loss + here.slope))
      fail(op, "the loss or its gradient is not finite; the loss is {}", here.loss);
    if (here.slope > -least_change) break;

    const Tensor origin = flattened(params, false);
    const auto move_by = [&](double distance) { assign(params, origin.add(direction, {.alpha = distance})); };
    const auto evaluate = [&](double distance) {
      move_by(distance);
      const auto loss = compute_loss().item<double>();
      const Tensor gradient = flattened(params, true);
      return LinePoint{distance, loss, inner_product(gradient, direction).item<double>(), gradient};
    };
    const double longest = largest(direction);
    const double distance = group.lr() * (is_first ? std::min(1.0, 1 / here.gradient.abs().sum().item<double>()) : 1);
    LinePoint next{.distance = distance};
    if (group.is_on("strong_wolfe")) {
      const int64_t most = std::clamp<int64_t>(evaluations_left + 1, 2, 26);
      next = detail::strong_wolfe(evaluate, here, {distance, least_change / longest, most});
    } else if (left > 0) {
      next = evaluate(distance);
    }
    move_by(next.distance);
    last_move.copy_(direction * next.distance);
    if (evaluations_left <= 0 || longest * next.distance <= least_change ||
        std::abs(next.loss - here.loss) < least_change)
      break;
    here = next;
  }
  return first_loss;
}

}  // namespace reel::optim
