// The losses that compare each element of the input with one of the target.
#include <cmath>

#include "reel/autograd/apply.h"
#include "reel/autograd/complex.h"
#include "reel/ops/activation/scalar.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/loss/reduction.h"
#include "reel/ops/operands.h"
#include "reel/ops/reduce/reduction.h"

namespace reel {

using namespace detail;

namespace {

/// A loss of one element, as two formulas: one for "none", and one that sums as it goes.
class PointwiseLoss {
 public:
  /// `setting` is whatever else the loss depends on: a number, or a tensor that broadcasts.
  using Function = Value (*)(Value x, Value target, Value setting);
  /// The derivatives by the three, where the symbolic ones will not do.
  using Derivative = Values (*)(Value x, Value target, Value setting);

  PointwiseLoss(const char* name, Function function, Derivative derivative = nullptr)
      : each_(formula(name, function, derivative, false)), total_(formula(name, function, derivative, true)) {}

  struct Call {
    LossReduction reduction;
    Input setting = 0.0;
    Tensor weight{};
    std::optional<int64_t> divisor{};  ///< of the mean; the number of elements by default
  };

  [[nodiscard]] const char* name() const { return each_.name(); }

  Tensor operator()(const Tensor& input, const Tensor& target, const Call& call) const {
    check_floating(name(), "input", input);
    check_defined(name(), "target", target);
    check_not_complex(name(), "target", target);
    check_same_device(name(), {{"input", input}, {"target", target}});
    if (input.shape() != target.shape()) {
      fail(name(), "input {} and target {} must have the same shape; reshape or expand one of them", input.shape(),
           target.shape());
    }
    check_factor("weight", call.weight, input);
    const DType dtype = autocast_dtype(Precision::full, promote_types(input.dtype(), target.dtype()));
    const int64_t divisor = call.reduction == LossReduction::mean ? call.divisor.value_or(input.numel()) : 1;
    const Inputs inputs{input, target, call.setting, or_number(call.weight, 1), static_cast<double>(divisor)};
    if (call.reduction == LossReduction::none) return apply(each_, inputs, {.dtype = dtype});
    const Reduction all(name(), input, {}, false);
    return all.finish(apply(total_, inputs, all.rows(dtype)));
  }

  /// Refuses an optional factor that would enlarge the result.
  void check_factor(const char* what, const Tensor& factor, const Tensor& input) const {
    if (!factor.defined() || !input.defined()) return;
    check_same_device(name(), {{"input", input}, {what, factor}});
    if (!broadcasts_to(factor.shape(), input.shape())) {
      fail(name(), "{} {} does not broadcast to input {}", what, factor.shape(), input.shape());
    }
  }

 private:
  static Formula formula(const char* name, Function function, Derivative derivative, bool sums) {
    const auto forward = [=](Value x, Value target, Value setting, Value weight, Value divisor) {
      // The product with 1.0 turns a bool target, which arrives as it is, into a number.
      const Value loss = weight * function(x, target * 1.0, setting);
      return sums ? sum_of(loss) / divisor : loss;
    };
    if (derivative == nullptr) return {name, forward};
    return {name, forward,
            [=](Value x, Value target, Value setting, Value weight, Value divisor, Value /*y*/, Value grad) {
              const Value scale = sums ? grad / divisor : grad;
              Values grads = derivative(x, target * 1.0, setting);
              for (Value& one : grads) one = one * weight * scale;
              grads.push_back(function(x, target * 1.0, setting) * scale);
              return grads;
            }};
  }

  Formula each_;
  Formula total_;
};

void check_element_weights(const char* op, const Tensor& input, const Tensor& weight) {
  check_defined(op, "input", input);
  if (weight.defined()) check_shape_is(op, "weight", weight, input.shape());
}

/// For mse_loss and l1_loss, whose mean divides by the sum of the weights.
Tensor weighted_distance(const PointwiseLoss& loss, const Tensor& input, const Tensor& target,
                         const LossOptions& options) {
  const LossReduction reduction = loss_reduction(loss.name(), options.reduction);
  const Tensor& weight = options.weight;
  check_element_weights(loss.name(), input, weight);
  if (!weight.defined() || reduction != LossReduction::mean)
    return loss(input, target, {.reduction = reduction, .weight = weight});
  const Tensor terms = loss(input, target, {.reduction = LossReduction::none, .weight = weight});
  const SumOptions wide{.dtype = math_dtype(terms.dtype())};
  return terms.sum(wide).div(weight.sum(wide)).to(terms.dtype());
}

const PointwiseLoss& l1() {
  static const PointwiseLoss loss("l1_loss", [](Value x, Value target, Value) { return abs(x - target); });
  return loss;
}

Value huber(Value difference, Value delta) {
  return where(abs(difference) < delta, 0.5 * square(difference), delta * (abs(difference) - 0.5 * delta));
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  static const PointwiseLoss loss("mse_loss", [](Value x, Value y, Value) { return square(x - y); });
  return weighted_distance(loss, input, target, options);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return weighted_distance(l1(), input, target, options);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  static const PointwiseLoss loss("smooth_l1_loss",
                                  [](Value x, Value y, Value beta) { return huber(x - y, beta) / beta; });
  if (!(options.beta >= 0)) fail(loss.name(), "beta must not be negative, but is {}", options.beta);
  const LossReduction reduction = loss_reduction(loss.name(), options.reduction);
  return (options.beta == 0 ? l1() : loss)(input, target, {.reduction = reduction, .setting = options.beta});
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  static const PointwiseLoss loss("huber_loss", [](Value x, Value y, Value delta) { return huber(x - y, delta); });
  if (!(options.delta > 0)) fail(loss.name(), "delta must be positive, but is {}", options.delta);
  check_element_weights(loss.name(), input, options.weight);
  return loss(input, target, {loss_reduction(loss.name(), options.reduction), options.delta, options.weight});
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BinaryCrossEntropyOptions& options) {
  static const PointwiseLoss loss(
      "binary_cross_entropy",
      [](Value x, Value y, Value) { return (y - 1) * maximum(log1p(-x), -100) - y * maximum(log(x), -100); },
      // The gradient ignores the clamping of the logarithms, so that a confident but wrong prediction still gets one.
      [](Value x, Value y, Value) -> Values {
        return {(x - y) / maximum((1 - x) * x, 1e-12), log1p(-x) - log(x), 0.0};
      });
  static const Formula in_range("binary_cross_entropy",
                                [](Value x, Value y) { return x >= 0 && x <= 1 && y >= 0 && y <= 1; });
  const Tensor result =
      loss(input, target, {.reduction = loss_reduction(loss.name(), options.reduction), .weight = options.weight});
  require(evaluate(in_range, {input, target}, {.outputs = {{Per::element, bool_}}}),
          "binary_cross_entropy: input and target must lie in [0, 1]; for logits use binary_cross_entropy_with_logits");
  return result;
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
  static const PointwiseLoss loss(
      "binary_cross_entropy_with_logits",
      [](Value x, Value y, Value positive) { return -(positive * y * log_sigmoid(x) + (1 - y) * log_sigmoid(-x)); },
      [](Value x, Value y, Value positive) -> Values {
        return {(1 - y) * sigmoid(x) - positive * y * sigmoid(-x), log_sigmoid(-x) - positive * log_sigmoid(x),
                -y * log_sigmoid(x)};
      });
  loss.check_factor("pos_weight", options.pos_weight, input);
  return loss(input, target,
              {loss_reduction(loss.name(), options.reduction), or_number(options.pos_weight, 1), options.weight});
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  static const PointwiseLoss plain(
      "kl_div", [](Value x, Value y, Value) { return where(y == 0, 0, y * log(y)) - y * x; },
      // A target of 0 has no finite derivative, and gets NaN as in PyTorch.
      [](Value x, Value y, Value) -> Values { return {-y, where(y == 0, NAN, log(y) + 1 - x), 0.0}; });
  static const PointwiseLoss of_logs("kl_div", [](Value x, Value y, Value) { return exp(y) * (y - x); });
  check_defined("kl_div", "input", input);
  const int choice = choose("kl_div", "reduction", options.reduction, {"none", "mean", "sum", "batchmean"});
  PointwiseLoss::Call call{.reduction = choice == 3 ? LossReduction::mean : static_cast<LossReduction>(choice)};
  if (choice == 3 && input.dim() > 0) call.divisor = input.size(0);
  return (options.log_target ? of_logs : plain)(input, target, call);
}

}  // namespace reel
