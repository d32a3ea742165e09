#pragma once

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// The activations that cuDNN has. `elu` is the one with alpha = 1.
enum class VendorActivation : uint8_t { relu, tanh, sigmoid, elu, relu6, silu };

/// The recorded result, or an undefined tensor if cuDNN cannot take this input.
Tensor cudnn_activation(VendorActivation kind, const Tensor& input);

/// The same, but undefined also unless vendor kernels are preferred.
inline Tensor vendor_activation([[maybe_unused]] VendorActivation kind, [[maybe_unused]] const Tensor& input) {
  if constexpr (with_cuda) {
    if (input.defined() && prefers_vendor(input.device())) return cudnn_activation(kind, input);
  }
  return {};
}

}  // namespace reel::detail
