#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "reel/ops/multi_tensor/multi_tensor.h"
#include "reel/optim/state.h"

// What the built-in optimizers share.
namespace reel::detail {

inline std::optional<double> as_number(std::optional<bool> flag) {
  return flag ? std::optional<double>(*flag ? 1 : 0) : std::nullopt;
}

/// `defaults` with the values that the user gave.
std::vector<optim::Hyperparameter> merged(std::vector<optim::Hyperparameter> defaults,
                                          const std::vector<optim::Override>& given);

void check_has_parameters(const char* op, const optim::Optimizer& optimizer);

inline HostValue value(const optim::ParamGroup& group, std::string_view name) {
  return OptimizerAccess::value(group, name);
}

/// The names of the state that a rule takes after parameter and gradient. An empty one is absent.
using StreamNames = std::array<std::string_view, max_streams - 2>;

/// A step as one launch. `begin_group` gives it a group's values and switches, and says what state its parameters have.
void fused_step(optim::Optimizer& optimizer, const char* name, const RuleType& rule, const Tensor& skip,
                StreamNames (*begin_group)(MultiTensor&, const optim::ParamGroup&));

}  // namespace reel::detail
