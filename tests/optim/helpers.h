#pragma once

#include <vector>

#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/state_dict.h"
#include "support/testing.h"

namespace reel::testing {

/// A leaf with these values and this gradient.
inline Tensor with_gradient(const Tensor& values, const Tensor& gradient) {
  Tensor parameter = values.detach().requires_grad_();
  parameter.set_grad(gradient);
  return parameter;
}

/// A copy on the CPU, as from a file.
inline StateDict snapshot(const StateDict& state) {
  StateDict copy;
  for (const auto& [name, value] : state) copy[name] = value.cpu().clone();
  return copy;
}

inline bool same_state(const StateDict& a, const StateDict& b) {
  for (const auto& [name, value] : a) {
    if (!b.contains(name) || !equal(value.cpu(), b.at(name).cpu())) return false;
  }
  return a.size() == b.size();
}

/// Also counts what would synchronize, or could not be replayed.
struct StepLog : LaunchLog {
  std::vector<std::string> host_effects;
  void on_host_effect(std::string_view what, std::string_view /*remedy*/) override { host_effects.emplace_back(what); }
  void on_host_write(std::string_view what) override { host_effects.emplace_back(what); }
};

}  // namespace reel::testing
