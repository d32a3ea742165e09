#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "reel/tensor/tensor.h"

// Views share their input's memory: a write through one reaches the input, and the tape follows it.
// Tensor::view, expand and unfold are methods only, as in PyTorch.
namespace reel {

/// A view if the strides allow one, else a copy. One size may be -1, and is then inferred.
[[nodiscard]] Tensor reshape(const Tensor& input, const Shape& shape);
/// Reshapes the dimensions from `start_dim` to `end_dim`, both included, into one.
[[nodiscard]] Tensor flatten(const Tensor& input, int64_t start_dim = 0, int64_t end_dim = -1);
/// Splits one dimension into `sizes`, one of which may be -1.
[[nodiscard]] Tensor unflatten(const Tensor& input, int64_t dim, const Shape& sizes);

/// Drops the dimensions of size 1: all of them, or those among `dims`.
[[nodiscard]] Tensor squeeze(const Tensor& input);
[[nodiscard]] Tensor squeeze(const Tensor& input, const Dims& dims);
[[nodiscard]] Tensor unsqueeze(const Tensor& input, int64_t dim);

/// Dimension i of the result is dimension `dims[i]` of the input.
[[nodiscard]] Tensor permute(const Tensor& input, const Dims& dims);
[[nodiscard]] Tensor transpose(const Tensor& input, int64_t dim0, int64_t dim1);
/// Transposes a matrix, and leaves a vector or a number as it is.
[[nodiscard]] Tensor t(const Tensor& input);
/// Moves dimensions to new places. The others keep their order.
[[nodiscard]] Tensor movedim(const Tensor& input, const Dims& source, const Dims& destination);

/// Repeats dimensions of size 1, and adds leading ones, without a copy. A size of -1 keeps that dimension.
[[nodiscard]] Tensor broadcast_to(const Tensor& input, const Shape& shape);
/// Each tensor expanded to the shape to which they all broadcast.
[[nodiscard]] std::vector<Tensor> broadcast_tensors(const TensorList& tensors);

/// `length` entries of `dim` from `start`, which may count from the end.
[[nodiscard]] Tensor narrow(const Tensor& input, int64_t dim, int64_t start, int64_t length);
/// The same with `start` in an integer tensor without dimensions. It synchronizes.
[[nodiscard]] Tensor narrow(const Tensor& input, int64_t dim, const Tensor& start, int64_t length);
/// One entry of `dim`, without that dimension.
[[nodiscard]] Tensor select(const Tensor& input, int64_t dim, int64_t index);
/// Python's `start:end:step` along `dim`: bounds may be negative or out of range, and the step is positive.
[[nodiscard]] Tensor slice(const Tensor& input, int64_t dim, std::optional<int64_t> start = {},
                           std::optional<int64_t> end = {}, const SliceOptions& options = {});
/// A diagonal of two dimensions, as the last dimension of the result. A positive offset lies above the main one.
[[nodiscard]] Tensor diagonal(const Tensor& input, const DiagonalOptions& options = {});

/// At most `chunks` parts of equal size, but for the last.
[[nodiscard]] std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim = 0);
/// Parts of `size` entries, but for the last; or parts of the given sizes.
[[nodiscard]] std::vector<Tensor> split(const Tensor& input, int64_t size, int64_t dim = 0);
[[nodiscard]] std::vector<Tensor> split(const Tensor& input, std::initializer_list<int64_t> sizes, int64_t dim = 0);
[[nodiscard]] std::vector<Tensor> split(const Tensor& input, const Shape& sizes, int64_t dim = 0);
/// Every entry of `dim`, without that dimension.
[[nodiscard]] std::vector<Tensor> unbind(const Tensor& input, int64_t dim = 0);

/// Exactly `sections` parts, whose sizes differ by at most one; or the parts between `indices`.
[[nodiscard]] std::vector<Tensor> tensor_split(const Tensor& input, int64_t sections, int64_t dim = 0);
[[nodiscard]] std::vector<Tensor> tensor_split(const Tensor& input, std::initializer_list<int64_t> indices,
                                               int64_t dim = 0);
[[nodiscard]] std::vector<Tensor> tensor_split(const Tensor& input, const Shape& indices, int64_t dim = 0);

/// Any elements of the input's storage. If the input requires a gradient, they must lie between its first and last.
[[nodiscard]] Tensor as_strided(const Tensor& input, const Shape& size, const Strides& stride,
                                const AsStridedOptions& options = {});

}  // namespace reel
