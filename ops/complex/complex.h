#pragma once

#include "reel/tensor/tensor.h"

// Making and taking apart complex tensors. As in PyTorch, the gradient of z = x + iy is dL/dx + i dL/dy.
namespace reel {

/// From float32 or float64 tensors, which broadcast.
[[nodiscard]] Tensor complex(const Tensor& real_part, const Tensor& imaginary_part);
[[nodiscard]] Tensor polar(const Tensor& modulus, const Tensor& argument);

/// Views of the parts. real passes a real tensor.
[[nodiscard]] Tensor real(const Tensor& input);
[[nodiscard]] Tensor imag(const Tensor& input);
/// A view with a last dimension of 2, and back. view_as_complex needs each pair side by side, at an even offset.
[[nodiscard]] Tensor view_as_real(const Tensor& input);
[[nodiscard]] Tensor view_as_complex(const Tensor& input);

/// A new tensor, and not a view as in PyTorch. A real tensor passes.
[[nodiscard]] Tensor conj(const Tensor& input);
/// The argument, in [−π, π].
[[nodiscard]] Tensor angle(const Tensor& input);
/// z / |z|, and 0 at 0.
[[nodiscard]] Tensor sgn(const Tensor& input);

}  // namespace reel
