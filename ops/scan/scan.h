#pragma once

#include <cstdint>

#include "reel/tensor/tensor.h"

namespace reel {

/// The running sums along `dim`. Integers and bools give int64, unless `dtype` says otherwise.
[[nodiscard]] Tensor cumsum(const Tensor& input, int64_t dim, const DTypeOptions& options = {});

/// The running products along `dim`. Its derivatives are exact where `input` has zeros too.
[[nodiscard]] Tensor cumprod(const Tensor& input, int64_t dim, const DTypeOptions& options = {});

}  // namespace reel
