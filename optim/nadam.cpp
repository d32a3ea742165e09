#include "reel/optim/adaptive.h"
#include "reel/optim/per_parameter.h"

namespace reel::optim {

using namespace detail;

namespace {

std::vector<Override> overrides(const NAdamOptions& options) {
  return {{"lr", options.lr},
          {"beta1", options.betas.beta1},
          {"beta2", options.betas.beta2},
          {"eps", options.eps},
          {"weight_decay", options.weight_decay},
          {"momentum_decay", options.momentum_decay},
          {"decoupled_weight_decay", as_number(options.decoupled_weight_decay)},
          {"maximize", as_number(options.maximize)}};
}

/// What all elements share: the new product of the momenta, the factors of gradient and mean, and the bias correction.
Values coefficients(Value step, Value earlier, Value lr, Value beta1, Value beta2, Value decay) {
  const auto momentum = [&](Value at) { return beta1 * (1 - 0.5 * pow(0.96, at * decay)); };
  const Value now = momentum(step);
  const Value next = momentum(step + 1);
  const Value product = where(step == 1, now, earlier * now);
  return {product, lr * (1 - now) / (1 - product), lr * next / (1 - product * next), 1 - pow(beta2, step)};
}

}  // namespace

NAdam::NAdam(const std::vector<Tensor>& params, const NAdamOptions& options)
    : Optimizer(params, merged({{"lr", 2e-3, 0},
                                {"beta1", 0.9, 0, 1},
                                {"beta2", 0.999, 0, 1},
                                {"eps", 1e-8, 0},
                                {"weight_decay", 0, 0},
                                {"momentum_decay", 4e-3, 0},
                                {"decoupled_weight_decay"},
                                {"maximize"}},
                               overrides(options))) {}

ParamGroup& NAdam::add_param_group(const std::vector<Tensor>& params, const NAdamOptions& options) {
  return Optimizer::add_param_group(params, overrides(options));
}

Optimizer::StateNames NAdam::state_names() const { return {{"step", "mu_product", "exp_avg", "exp_avg_sq"}}; }

Shape NAdam::state_shape(const Tensor& parameter, std::string_view name) const {
  return name == "mu_product" ? Shape() : parameter.shape();
}

void NAdam::step() {
  static const Formula prepare(
      "nadam_step", [](Value step, Value product, Value lr, Value beta1, Value beta2, Value decay) {
        Values shared = coefficients(step, product, lr, beta1, beta2, decay);
        shared.insert(shared.end(), {1 - beta1, 1 - beta2});  // here, in float64, where nothing cancels
        return shared;
      });
  static const Formula update("nadam_step", [](Value p, Value raw, Value old_mean, Value old_square, Value by_gradient,
                                               Value by_mean, Value correction, Value intake1, Value intake2, Value lr,
                                               Value eps, Value decay, Value decoupled, Value maximize) {
    const Value g = where(maximize, -raw, raw) + where(decoupled || decay == 0, 0, decay * p);
    const Value mean = old_mean + intake1 * (g - old_mean);
    const Value square = old_square + intake2 * (g * g - old_square);
    const Value shrunk = where(decoupled, p * (1 - lr * decay), p);
    return Values{shrunk - (by_gradient * g + by_mean * mean) / (sqrt(square / correction) + eps), mean, square};
  });
  for_each_gradient("nadam_step", *this, [&](const ParamGroup& group, const Tensor& parameter, const Tensor& gradient) {
    const Tensor product = state(parameter, "mu_product");
    const TensorList shared =
        evaluate_all(prepare,
                     {step_count(parameter).add_(1), product, setting(group, "lr"), setting(group, "beta1"),
                      setting(group, "beta2"), setting(group, "momentum_decay")},
                     {.dtype = float64});
    product.copy_(shared[0]);
    const Tensor mean = state(parameter, "exp_avg");
    const Tensor square = state(parameter, "exp_avg_sq");
    evaluate_into({parameter, mean, square}, update,
                  {parameter, gradient, mean, square, shared[1], shared[2], shared[3], shared[4], shared[5],
                   setting(group, "lr"), setting(group, "eps"), setting(group, "weight_decay"),
                   group.is_on("decoupled_weight_decay"), group.is_on("maximize")},
                  {.dtype = mean.dtype()});
  });
}

}  // namespace reel::optim
