#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "reel/tensor/tensor.h"

// Reading and writing elements by position. Index tensors are int64 or int32, and may be on the CPU when the data is
// on a GPU. An index out of range is an Error, which a GPU throws at the next synchronization.
namespace reel {

/// Python's `start:stop:step`. Negative bounds count from the end; the step is positive.
struct Slice {
  std::optional<int64_t> start{};
  std::optional<int64_t> stop{};
  int64_t step = 1;
};

/// Python's `...`: all the dimensions that the other indices leave.
inline constexpr struct Ellipsis {
} ellipsis;

/// Python's `None`: a new dimension of size 1.
inline constexpr struct NewAxis {
} newaxis;

/// One entry of `x[{...}]`: an integer, a Slice, `ellipsis`, `newaxis`, a tensor of positions or a mask.
///
///     x[{Slice{}, 1, Slice{.step = 2}}]   // x[:, 1, ::2], a view
///     x[{rows, columns}]                  // a copy, like x[x > 0]
class Index {
 public:
  using Choice = std::variant<int64_t, Slice, Ellipsis, NewAxis, Tensor>;

  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Index(T position) : choice_(static_cast<int64_t>(position)) {}
  Index(const Slice& slice) : choice_(slice) {}
  Index(Ellipsis rest) : choice_(rest) {}
  Index(NewAxis axis) : choice_(axis) {}
  Index(Tensor positions_or_mask) : choice_(std::move(positions_or_mask)) {}

  [[nodiscard]] const Choice& choice() const { return choice_; }

 private:
  Choice choice_;
};

/// A copy of `input` after `input[indices] = values`, or `+=` with `accumulate`. `values` broadcast to the selection.
/// Without `accumulate`, which of the values for a repeated position stays is unspecified.
[[nodiscard]] Tensor index_put(const Tensor& input, const std::vector<Index>& indices, const TensorOrScalar& values,
                               const IndexPutOptions& options = {});

/// `out[i][j] = input[index[i][j]][j]` for `dim` 0, and likewise for others. The result has the shape of `index`.
[[nodiscard]] Tensor gather(const Tensor& input, int64_t dim, const Tensor& index);

struct ScatterOptions {
  std::string reduce{};  ///< "" assigns; else "add" or "multiply", which has no derivative
};

/// A copy of `input` after `out[index[i][j]][j] = src[i][j]` for `dim` 0, and likewise for others.
[[nodiscard]] Tensor scatter(const Tensor& input, int64_t dim, const Tensor& index, const TensorOrScalar& src,
                             const ScatterOptions& options = {});

/// Like scatter, but it adds.
[[nodiscard]] Tensor scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src);

/// The slices of `input` along `dim` that the vector `index` lists.
[[nodiscard]] Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index);

/// A copy of `input` in which slice `index[i]` along `dim` has gained `alpha` times slice `i` of `source`.
[[nodiscard]] Tensor index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                               const AlphaOptions& options = {});

/// A copy of `input` in which slice `index[i]` along `dim` is slice `i` of `source`.
[[nodiscard]] Tensor index_copy(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source);

/// A copy of `input` in which the slices along `dim` that `index` lists are `value`.
[[nodiscard]] Tensor index_fill(const Tensor& input, int64_t dim, const Tensor& index, Scalar value);

/// A copy of `input` in which the slices along `dim` that `index` lists are `value`, a tensor without dimensions.
[[nodiscard]] Tensor index_fill(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& value);

/// Like scatter and index_copy, but the values that reach one element are combined by `reduce`: "sum", "prod", "mean",
/// "amax" or "amin". Ties share the gradient evenly.
[[nodiscard]] Tensor scatter_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src,
                                    std::string_view reduce, const ScatterReduceOptions& options = {});
[[nodiscard]] Tensor index_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                                  std::string_view reduce, const ScatterReduceOptions& options = {});

/// A copy of `input` in which the elements where `mask` is true are the leading ones of `source`, in row-major order.
[[nodiscard]] Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source);

struct TakeAlongDimOptions {
  std::optional<int64_t> dim{};  ///< none flattens both tensors
};

/// Like gather, but `input` and `indices` broadcast in the other dimensions. It suits the results of argmax and
/// argsort.
[[nodiscard]] Tensor take_along_dim(const Tensor& input, const Tensor& indices,
                                    const TakeAlongDimOptions& options = {});

/// The elements where `mask` is true, as a vector. The two broadcast. It synchronizes.
[[nodiscard]] Tensor masked_select(const Tensor& input, const Tensor& mask);

/// The coordinates of the elements that are not zero, one in each row, in row-major order. It synchronizes.
[[nodiscard]] Tensor nonzero(const Tensor& input);

struct OneHotOptions {
  int64_t num_classes = -1;  ///< -1 stands for the largest label plus one, which synchronizes
};

/// An int64 tensor with one more dimension, which is 1 at each label and 0 elsewhere.
[[nodiscard]] Tensor one_hot(const Tensor& input, const OneHotOptions& options = {});

struct BincountOptions {
  Tensor weights{};  ///< what each element counts for, in place of 1
  int64_t minlength = 0;
};

/// How often each of 0, 1, 2, ... occurs in a vector of integers. It synchronizes.
[[nodiscard]] Tensor bincount(const Tensor& input, const BincountOptions& options = {});

}  // namespace reel
