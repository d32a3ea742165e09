#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "reel/nn/containers.h"

namespace reel::detail {

/// Has `append` add a stage to the chain that computes the parameter, and keeps it if the result fits.
void add_parametrization(std::string_view op, nn::Module& module, std::string_view name,
                         const std::function<Tensor(const Tensor&)>& right_inverse,
                         const std::function<void(nn::Sequential&)>& append);

}  // namespace reel::detail

// A parametrization computes a parameter from others at the start of each call of its module. Between calls the
// module's reference, such as `layer.weight`, has the last call's value, and a backward pass through it throws. One
// thread at a time may call such a module.
namespace reel::nn {

/// Makes the parameter `name` the result of `parametrization`, a module or function that keeps a tensor's shape.
/// The parameter lives on as "parametrizations.<name>.original", and starts as the module's `right_inverse` of it, if
/// it has that method. A second parametrization takes the result of the first.
template <detail::SequentialStage Stage>
void register_parametrization(Module& module, std::string_view name, Stage&& parametrization) {
  std::function<Tensor(const Tensor&)> right_inverse;
  if constexpr (requires(const Tensor& value) { parametrization.right_inverse(value); }) {
    right_inverse = [&](const Tensor& value) { return parametrization.right_inverse(value); };
  }
  detail::add_parametrization("register_parametrization", module, name, right_inverse,
                              [&](Sequential& chain) { chain.append(std::forward<Stage>(parametrization)); });
}

/// Whether that parameter is parametrized; without a name, whether any is.
[[nodiscard]] bool is_parametrized(const Module& module, std::string_view name = {});

/// The parametrized tensor, computed anew and on the tape: for a penalty on it, say.
[[nodiscard]] Tensor parametrized(const Module& module, std::string_view name);

struct RemoveParametrizationsOptions {
  bool leave_parametrized = true;  ///< keeps the computed value, and not the original's
};

/// Makes `name` a plain parameter again.
void remove_parametrizations(Module& module, std::string_view name, const RemoveParametrizationsOptions& options = {});

struct WeightNormOptions {
  std::string name = "weight";
  std::optional<int64_t> dim = 0;  ///< each slice along it has a norm of its own; none takes one norm of all
};

/// Splits a parameter into a magnitude, "original0", and a direction, "original1" (Salimans and Kingma, 2016).
/// Both are new, so build the optimizer afterwards.
void weight_norm(Module& module, const WeightNormOptions& options = {});

struct SpectralNormOptions {
  std::string name = "weight";
  int64_t n_power_iterations = 1;  ///< for each call in training mode
  double eps = 1e-12;
  std::optional<int64_t> dim{};  ///< that of the outputs: 1 for a transposed convolution, else 0
};

/// Divides a parameter by an estimate of its largest singular value (Miyato et al., 2018).
void spectral_norm(Module& module, const SpectralNormOptions& options = {});

}  // namespace reel::nn
