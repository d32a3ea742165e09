#include "reel/ops/creation/factory.h"
#include "reel/ops/operands.h"
#include "reel/optim/adaptive.h"
#include "reel/optim/per_parameter.h"

namespace reel::optim {

using namespace detail;

namespace {

std::vector<Override> overrides(const AdafactorOptions& options) {
  return {{"lr", options.lr},
          {"beta2_decay", options.beta2_decay},
          {"eps1", options.eps1},
          {"eps2", options.eps2},
          {"d", options.d},
          {"weight_decay", options.weight_decay},
          {"maximize", as_number(options.maximize)}};
}

/// Moves `average` towards the mean of the gradient's squares along `over`.
void track_squares(const Tensor& average, const Tensor& gradient, const Dims& over, const Tensor& step,
                   const Input& decay) {
  static const Formula mean_square("adafactor_step", [](Value g, Value count) { return sum_of(g * g) / count; });
  static const Formula move("adafactor_step", [](Value old, Value square, Value t, Value power) {
    return old + pow(t, power) * (square - old);
  });
  const Tensor squares = evaluate(mean_square, {gradient, over.empty() ? 1 : gradient.size(over[0])},
                                  {.dtype = average.dtype(), .over = over, .outputs = {{Per::row}}});
  evaluate_into({average}, move, {average, squares, step, decay}, {.dtype = average.dtype()});
}

}  // namespace

Adafactor::Adafactor(const std::vector<Tensor>& params, const AdafactorOptions& options)
    : Optimizer(params, merged({{"lr", 0.01, 0},
                                {.name = "beta2_decay", .value = -0.8, .below = 1e-300},
                                {"eps1", 0, 0},
                                {"eps2", 1e-3, 0},
                                {"d", 1, 1},
                                {"weight_decay", 0, 0},
                                {"maximize"}},
                               overrides(options))) {}

ParamGroup& Adafactor::add_param_group(const std::vector<Tensor>& params, const AdafactorOptions& options) {
  return Optimizer::add_param_group(params, overrides(options));
}

Optimizer::StateNames Adafactor::state_names() const { return {{"step"}, {"row_var", "col_var", "variance"}}; }

Shape Adafactor::state_shape(const Tensor& parameter, std::string_view name) const {
  if (parameter.dim() < 2 || name == "variance") return parameter.shape();
  return collapsed(parameter.shape(), parameter.dim() - (name == "row_var" ? 1 : 2));
}

void Adafactor::step() {
  static const Formula update(
      "adafactor_step", [](Value p, Value g, Value rows, Value columns, Value total, Value t, Value count, Value lr,
                           Value eps1, Value eps2, Value d, Value decay, Value sign) {
        const Value direction = g * rsqrt(maximum(rows * columns / maximum(total, eps1), eps1 * eps1));
        const Value size = maximum(eps2, sqrt(sum_of(p * p) / count)) * minimum(lr, rsqrt(t));
        const Value excess = maximum(1, sqrt(sum_of(direction * direction) / count) / d);
        return p * (1 - lr * decay) - sign * size / excess * direction;
      });
  for_each_gradient(
      "adafactor_step", *this, [&](const ParamGroup& group, const Tensor& parameter, const Tensor& gradient) {
        const Tensor step = step_count(parameter).add_(1);
        const bool is_factored = parameter.dim() > 1;
        const Tensor rows = state(parameter, is_factored ? "row_var" : "variance");
        const Tensor columns = is_factored ? state(parameter, "col_var") : Tensor();
        const Input decay = setting(group, "beta2_decay");
        track_squares(rows, gradient, is_factored ? Dims(parameter.dim() - 1) : Dims(), step, decay);
        if (is_factored) track_squares(columns, gradient, parameter.dim() - 2, step, decay);
        const Tensor total = is_factored ? rows.mean(-2, {.keepdim = true}) : Tensor();
        const Input eps1 = group.is_on("eps1") ? setting(group, "eps1") : epsilon_of(parameter.dtype());
        const Tensor moved =
            evaluate(update,
                     {parameter, gradient, rows, or_number(columns, 1), or_number(total, 1), step, parameter.numel(),
                      setting(group, "lr"), eps1, setting(group, "eps2"), setting(group, "d"),
                      setting(group, "weight_decay"), group.is_on("maximize") ? -1 : 1},
                     {.dtype = rows.dtype(), .over = dims_between(0, parameter.dim())});
        parameter.copy_(moved);
      });
}

}  // namespace reel::optim
