#pragma once

#include "reel/autograd/autocast.h"
#include "reel/autograd/grad_mode.h"
#include "reel/compiler/expr/formula.h"
#include "reel/optim/fused.h"

// For the optimizers whose step is a few formulas for each parameter.
namespace reel::detail {

/// A hyperparameter as a formula's input, which a replay sees move.
inline Input setting(const optim::ParamGroup& group, std::string_view name) {
  return Input::moving(value(group, name), float64);
}

/// Calls `update(group, parameter, gradient)` off the tape, for each parameter that has a gradient.
template <class Update>
void for_each_gradient(const char* op, const optim::Optimizer& optimizer, const Update& update) {
  check_has_parameters(op, optimizer);
  const NoGrad no_grad;
  const Autocast own_precision(bfloat16, {.enabled = false});
  for (const optim::ParamGroup& group : optimizer.param_groups()) {
    for (const Tensor& parameter : group.params()) {
      if (const Tensor gradient = parameter.grad(); gradient.defined()) update(group, parameter, gradient);
    }
  }
}

}  // namespace reel::detail
