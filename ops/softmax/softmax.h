#pragma once

#include "reel/tensor/tensor.h"

// Each takes one dimension or several: `softmax(x, {2, 3})` sums to 1 over every image.
// The input is converted to `options.dtype` first, if that is given. Otherwise the result is float32 under Autocast.
namespace reel {

/// exp(x) / sum(exp(x)), without overflow.
[[nodiscard]] Tensor softmax(const Tensor& input, const Dims& dims, const DTypeOptions& options = {});
/// x - log(sum(exp(x))), without overflow.
[[nodiscard]] Tensor log_softmax(const Tensor& input, const Dims& dims, const DTypeOptions& options = {});
/// softmax(-x).
[[nodiscard]] Tensor softmin(const Tensor& input, const Dims& dims, const DTypeOptions& options = {});

}  // namespace reel
