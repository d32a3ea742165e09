#pragma once

#include "reel/runtime/route.h"
#include "reel/tensor/tensor.h"

namespace reel::detail {

/// The activations that a route may have. `elu` is the one with alpha = 1.
enum class Activation : uint8_t { relu, tanh, sigmoid, elu, relu6, silu };

/// Gives the recorded result.
using ActivationRoute = Route<Tensor(Activation, const Tensor& input)>;
inline constinit ActivationRoute activation_route;

inline Tensor routed_activation(Activation kind, const Tensor& input) {
  return input.defined() ? activation_route(input.device(), kind, input) : Tensor();
}

}  // namespace reel::detail
