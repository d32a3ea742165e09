#pragma once

#include "reel/tensor/tensor.h"

// Complex tensors on the tape. As in PyTorch, the gradient of z = x + iy is dL/dx + i dL/dy. So it is the gradient of
// the same memory seen as pairs of reals, and each op here has its inverse as its derivative.

namespace reel::detail {

inline void check_not_complex(std::string_view op, std::string_view what, const Tensor& tensor) {
  if (tensor.defined() && tensor.is_complex()) {
    fail(op, "{} must be real, but is {}; take real(), imag() or abs() first", what, tensor.dtype());
  }
}

/// `function` of a real tensor, or of each part of a complex one. It must be linear.
Tensor by_parts(const Tensor& tensor, const std::function<Tensor(const Tensor&)>& function);

/// A view with a last dimension of 2. A tensor that is not complex passes.
Tensor as_real(const Tensor& tensor);

/// Whether as_complex gives a view of this float32 or float64 tensor with a last dimension of 2.
bool lies_in_pairs(const Tensor& pairs);
/// The inverse of as_real. It copies if it must.
Tensor as_complex(const Tensor& pairs);

/// The real and the imaginary part, for reading only.
TensorList split_complex(const Tensor& tensor);
/// A new tensor. The parts broadcast, and have one dtype.
Tensor join_complex(const Tensor& real, const Tensor& imaginary);
/// Records that `whole`, which is new, holds these parts.
Tensor record_join(Tensor whole, const Tensor& real, const Tensor& imaginary);

}  // namespace reel::detail
