#pragma once

#include "reel/tensor/tensor.h"

namespace reel::detail {

/// The unscaled transform of a complex tensor along one dimension, on the tape.
Tensor fourier_transform(const Tensor& input, int64_t dim, bool inverse);

/// The portable way for the operand of a Fourier.
Tensor fourier_by_stages(const Tensor& rows, bool inverse);

}  // namespace reel::detail
