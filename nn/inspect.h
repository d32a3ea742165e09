#pragma once

#include <string>
#include <vector>

#include "reel/nn/module.h"

namespace reel::nn {

struct SummaryOptions {
  int64_t depth = 3;  ///< deeper modules are counted in their ancestor's row
};

/// A table of the modules with their settings and numbers of parameters, and the totals.
[[nodiscard]] std::string summary(const Module& model, const SummaryOptions& options = {});

/// A tensor that requires a gradient and has no name. The tape knows only its form, and an op that took it.
struct UnregisteredLeaf {
  Shape shape{};
  DType dtype = float32;
  std::string used_by{};
};

/// What check_parameters found. It prints as a report.
struct ParameterCheck {
  /// Leaves that the loss sends gradients to, but that the model never registered: they are neither trained nor saved.
  std::vector<UnregisteredLeaf> unregistered;
  /// The names of trainable parameters that the loss does not reach.
  std::vector<std::string> unreached;

  [[nodiscard]] bool ok() const { return unregistered.empty() && unreached.empty(); }
};

/// Compares the model's parameters with the leaves on the tape of `loss`. Call it before backward(), which frees that.
[[nodiscard]] ParameterCheck check_parameters(const Module& model, const Tensor& loss);

[[nodiscard]] std::string to_string(const ParameterCheck& check);

}  // namespace reel::nn

template <>
struct fmt::formatter<reel::nn::ParameterCheck> : reel::detail::TextFormatter<reel::nn::ParameterCheck> {};
