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

/// beta * input + alpha times the sum of bmm(batch1, batch2) over the batch, mv(mat, vec), or outer(vec1, vec2).
[[nodiscard]] Tensor addbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2,
                            const AddmmOptions& options = {});
[[nodiscard]] Tensor addmv(const Tensor& input, const Tensor& mat, const Tensor& vec, const AddmmOptions& options = {});
[[nodiscard]] Tensor addr(const Tensor& input, const Tensor& vec1, const Tensor& vec2,
                          const AddmmOptions& options = {});

/// Sums products over the last `dims` dimensions of `a` and the first of `b`, or over the listed ones.
[[nodiscard]] Tensor tensordot(const Tensor& a, const Tensor& b, int64_t dims = 2);
[[nodiscard]] Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_dims, const Dims& b_dims);
/// tensordot over the last dimension of both.
[[nodiscard]] Tensor inner(const Tensor& input, const Tensor& other);
/// The Kronecker product. Like outer, it is elementwise.
[[nodiscard]] Tensor kron(const Tensor& input, const Tensor& other);

struct CrossOptions {
  std::optional<int64_t> dim{};  ///< the first of size 3 by default
};

/// The cross product of the 3-vectors along a dimension. The other dimensions broadcast.
[[nodiscard]] Tensor cross(const Tensor& input, const Tensor& other, const CrossOptions& options = {});

/// input1[..., i] · weight[out, i, j] · input2[..., j] + bias[out] -> [..., out].
[[nodiscard]] Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight,
                              const Tensor& bias = {});

/// input[..., in] @ weight[out, in].t() + bias[out] -> [..., out].
[[nodiscard]] Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

/// Sums products of the operands' elements in Einstein's notation: `einsum("bij,bjk->bik", {a, b})`.
///
/// A letter that an operand repeats takes a diagonal, "..." stands for dimensions that broadcast, and a size of 1
/// broadcasts too. Without "->" the result has the "..." and then, in alphabetical order, the letters that occur once.
/// Operands are contracted in pairs, from left to right.
[[nodiscard]] Tensor einsum(std::string_view equation, const TensorList& operands);

}  // namespace reel
