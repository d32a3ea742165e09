#pragma once

#include "reel/tensor/tensor.h"

// Ops that copy elements to new places. Tensor::repeat is a method only, as in PyTorch.
namespace reel {

/// Joins tensors along `dim`, in the dtype to which they promote. The result is channels_last if they all are.
[[nodiscard]] Tensor cat(const TensorList& tensors, int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
[[nodiscard]] Tensor stack(const TensorList& tensors, int64_t dim = 0);

/// NumPy's joins: along the columns, the rows or the third dimension, after atleast_1d, atleast_2d or atleast_3d.
[[nodiscard]] Tensor hstack(const TensorList& tensors);
[[nodiscard]] Tensor vstack(const TensorList& tensors);
[[nodiscard]] Tensor dstack(const TensorList& tensors);
/// hstack, in which a vector counts as one column.
[[nodiscard]] Tensor column_stack(const TensorList& tensors);
/// Views with at least that many dimensions. A vector becomes [1, n] or [1, n, 1], and a matrix [m, n, 1].
[[nodiscard]] Tensor atleast_1d(const Tensor& input);
[[nodiscard]] Tensor atleast_2d(const Tensor& input);
[[nodiscard]] Tensor atleast_3d(const Tensor& input);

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

/// flip along dimension 1, and along dimension 0.
[[nodiscard]] Tensor fliplr(const Tensor& input);
[[nodiscard]] Tensor flipud(const Tensor& input);

struct Rot90Options {
  int64_t k = 1;
  Dims dims = {0, 1};
};

/// `k` quarter turns, from the first of `dims` towards the second.
[[nodiscard]] Tensor rot90(const Tensor& input, const Rot90Options& options = {});

struct SliceScatterOptions {
  int64_t dim = 0;
  std::optional<int64_t> start{};
  std::optional<int64_t> end{};
  int64_t step = 1;
};

/// A copy of `input` with `src` in place of what select, slice or diagonal would give.
[[nodiscard]] Tensor select_scatter(const Tensor& input, const Tensor& src, int64_t dim, int64_t index);
[[nodiscard]] Tensor slice_scatter(const Tensor& input, const Tensor& src, const SliceScatterOptions& options = {});
[[nodiscard]] Tensor diagonal_scatter(const Tensor& input, const Tensor& src, const DiagonalOptions& options = {});

/// [..., channels · r², height, width] -> [..., channels, height · r, width · r], and back.
[[nodiscard]] Tensor pixel_shuffle(const Tensor& input, int64_t upscale_factor);
[[nodiscard]] Tensor pixel_unshuffle(const Tensor& input, int64_t downscale_factor);
/// Interleaves `groups` runs of the channels of [batch, channels, ...].
[[nodiscard]] Tensor channel_shuffle(const Tensor& input, int64_t groups);

}  // namespace reel
