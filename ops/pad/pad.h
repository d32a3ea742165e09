#pragma once

#include <string>

#include "reel/tensor/tensor.h"

namespace reel {

struct PadOptions {
  std::string mode = "constant";  ///< or "reflect", "replicate" or "circular"
  Scalar value = 0;               ///< for "constant"
};

/// Adds elements before and after the last dimensions. `amounts` starts with the last one: {left, right, top, bottom}.
/// A negative amount removes elements. Modes other than "constant" pad up to three dimensions.
[[nodiscard]] Tensor pad(const Tensor& input, const Shape& amounts, const PadOptions& options = {});

}  // namespace reel
