#pragma once

#include "reel/tensor/tensor.h"

// Ops that copy elements to new places. Tensor::repeat is a method only, as in PyTorch.
namespace reel {

/// Joins tensors along `dim`, in the dtype to which they promote. The result is channels_last if they all are.
[[nodiscard]] Tensor cat(const TensorList& tensors, int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
[[nodiscard]] Tensor stack(const TensorList& tensors, int64_t dim = 0);

/// The whole tensor `dims[i]` times along each dimension. Missing leading counts are 1.
[[nodiscard]] Tensor tile(const Tensor& input, const Shape& dims);
/// Each entry `repeats` times in a row. A tensor gives one count for each entry, and synchronizes unless `output_size`
/// is given. Without `dim` the input is flattened.
[[nodiscard]] Tensor repeat_interleave(const Tensor& input, const TensorOrScalar& repeats,
                                       const RepeatInterleaveOptions& options = {});

/// A copy with these dimensions reversed.
[[nodiscard]] Tensor flip(const Tensor& input, const Dims& dims);
/// Shifts entries to higher positions, and those that fall off the end to the start.
[[nodiscard]] Tensor roll(const Tensor& input, const Dims& shifts, const RollOptions& options = {});

/// The lower or upper triangle of the last two dimensions, with zeros elsewhere.
[[nodiscard]] Tensor tril(const Tensor& input, const TriangleOptions& options = {});
[[nodiscard]] Tensor triu(const Tensor& input, const TriangleOptions& options = {});

struct DiagEmbedOptions {
  int64_t offset = 0;
  int64_t dim1 = -2;
  int64_t dim2 = -1;
};

/// A square matrix with the vector on a diagonal, or a copy of a matrix's diagonal.
[[nodiscard]] Tensor diag(const Tensor& input, const TriangleOptions& options = {});
/// Puts the last dimension on a diagonal of two new dimensions.
[[nodiscard]] Tensor diag_embed(const Tensor& input, const DiagEmbedOptions& options = {});
/// The sum of a matrix's diagonal.
[[nodiscard]] Tensor trace(const Tensor& input);

}  // namespace reel
