#pragma once

#include <string_view>

#include "reel/tensor/tensor.h"

// Matrix products. The operands share one device and one dtype, which may be any but bool. Under Autocast they run in
// the lower precision. Half types accumulate in float32, and float32 on the GPU follows gpu::allow_tf32.
namespace reel {

struct AddmmOptions {
  Scalar beta = 1;   ///< multiplies `input`; if it is 0, NaN and infinity in `input` are ignored
  Scalar alpha = 1;  ///< multiplies the product
};

/// [..., m, k] @ [..., k, n] -> [..., m, n], where the leading dimensions broadcast. A vector counts as one row on the
/// left and as one column on the right, and that dimension is left out of the result.
[[nodiscard]] Tensor matmul(const Tensor& input, const Tensor& other);

/// [m, k] @ [k, n] -> [m, n].
[[nodiscard]] Tensor mm(const Tensor& input, const Tensor& mat2);

/// [b, m, k] @ [b, k, n] -> [b, m, n].
[[nodiscard]] Tensor bmm(const Tensor& input, const Tensor& mat2);

/// [m, k] @ [k] -> [m].
[[nodiscard]] Tensor mv(const Tensor& input, const Tensor& vec);

/// [k] @ [k] -> [].
[[nodiscard]] Tensor dot(const Tensor& input, const Tensor& other);

/// [m], [n] -> [m, n]. It is an elementwise product: dtypes promote, and Autocast has no effect.
[[nodiscard]] Tensor outer(const Tensor& input, const Tensor& vec2);

/// beta * input + alpha * mm(mat1, mat2), where `input` broadcasts to the result.
[[nodiscard]] Tensor addmm(const Tensor& input, const Tensor& mat1, const Tensor& mat2,
                           const AddmmOptions& options = {});

/// beta * input + alpha * bmm(batch1, batch2), where `input` broadcasts to the result.
[[nodiscard]] Tensor baddbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2,
                             const AddmmOptions& options = {});

/// input[..., in] @ weight[out, in].t() + bias[out] -> [..., out].
[[nodiscard]] Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

/// Sums products of the operands' elements in Einstein's notation: `einsum("bij,bjk->bik", {a, b})`.
///
/// A letter that an operand repeats takes a diagonal, "..." stands for dimensions that broadcast, and a size of 1
/// broadcasts too. Without "->" the result has the "..." and then, in alphabetical order, the letters that occur once.
/// Operands are contracted in pairs, from left to right.
[[nodiscard]] Tensor einsum(std::string_view equation, const TensorList& operands);

}  // namespace reel
