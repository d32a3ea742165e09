#include "reel/optim/fused.h"

namespace reel::detail {

using namespace optim;

namespace {

/// As the launch takes it. Undefined is 0.
Tensor skip_flag(const Tensor& skip) {
  if (!skip.defined()) return skip;
  if (skip.numel() != 1) fail("step_unless", "skip must have one element, but has shape {}", skip.shape());
  return skip.dtype() == float32 || skip.dtype() == float64 ? skip : skip.detach().to(float32);
}

}  // namespace

std::vector<Hyperparameter> merged(std::vector<Hyperparameter> defaults, const std::vector<Override>& given) {
  for (Hyperparameter& setting : defaults) {
    for (const Override& each : given) {
      if (each.name == setting.name) setting.value = each.value.value_or(setting.value);
    }
  }
  return defaults;
}

void check_has_parameters(const char* op, const Optimizer& optimizer) {
  if (optimizer.param_groups().empty()) {
    fail(op, "the optimizer has no parameters; a module lists those registered with child() and parameter()");
  }
}

void fused_step(Optimizer& optimizer, const char* name, const RuleType& rule, const Tensor& skip,
                StreamNames (*begin_group)(MultiTensor&, const ParamGroup&)) {
  check_has_parameters(name, optimizer);
  MultiTensor all(name, rule);
  for (const ParamGroup& group : optimizer.param_groups()) {
    const StreamNames names = begin_group(all, group);
    for (const Tensor& parameter : group.params()) {
      const Tensor gradient = parameter.grad();
      if (!gradient.defined()) continue;
      ParameterState& state = OptimizerAccess::state(optimizer, parameter);
      const auto kept = [&](size_t i) { return names[i].empty() ? Tensor() : state.like(parameter, names[i]); };
      const Tensor first = kept(0);
      const Tensor second = kept(1);
      const Tensor third = kept(2);
      all.add({parameter, gradient, first, second, third}, first.defined() ? state.step(parameter) : Tensor());
    }
  }
  all.run(skip_flag(skip));
}

}  // namespace reel::detail
