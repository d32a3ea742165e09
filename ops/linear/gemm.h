#pragma once

#include "reel/tensor/tensor.h"

// The matrix product below the tape, on either device: nothing here is recorded, and Autocast has no effect.
namespace reel::detail {

struct GemmOptions {
  double alpha = 1;
  double beta = 0;  ///< if 0, `out` is not read
  Tensor bias{};    ///< [n], added to every row
  /// [m], of `out`'s dtype, and only without leading dimensions: overwritten with the sum of each row of `a`.
  /// When `out` is a weight's gradient this is the bias's, and it can come from the same kernel.
  Tensor row_sums{};
};

/// out[..., m, n] = alpha * a[..., m, k] @ b[..., k, n] + beta * out + bias.
///
/// The leading dimensions of `a` and `b` broadcast to those of `out`. All have one device and one dtype, which may be
/// any but bool; `out` and `bias` may be float32 for factors of a half type. `out` overlaps no other operand.
/// Sizes may be 0. Any strides will do, but an operand is used without a copy only if one of its last two strides is 1
/// and its leading dimensions can be walked with a single stride. It is one launch then, with the route "cublas" for
/// floating-point types on the GPU. The caller checks the shapes.
void gemm_into(const Tensor& out, const Tensor& a, const Tensor& b, const GemmOptions& options = {});

/// The same into a new contiguous tensor. `options.beta` must be 0.
[[nodiscard]] Tensor gemm(const Tensor& a, const Tensor& b, const GemmOptions& options = {});

/// A view with the last two dimensions swapped, without history.
[[nodiscard]] Tensor transposed(const Tensor& matrices);

}  // namespace reel::detail
