#pragma once

#include <cstdint>

#include "reel/tensor/tensor.h"

namespace reel {

struct LocalResponseNormOptions {
  double alpha = 1e-4;
  double beta = 0.75;
  double k = 1;
};

/// x · (k + alpha / size · Σ x²)^−beta, where the sum runs over `size` neighbouring channels of `input`
/// [batch, channels, *]. An even window has its extra channel before the centre.
[[nodiscard]] Tensor local_response_norm(const Tensor& input, int64_t size,
                                         const LocalResponseNormOptions& options = {});

}  // namespace reel
