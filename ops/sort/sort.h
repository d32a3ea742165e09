#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "reel/tensor/tensor.h"

// Ordering. NaN counts as the largest value, and equal values always keep their order.
namespace reel {

/// The elements in order along a dimension, and where each came from.
[[nodiscard]] ValuesAndIndices sort(const Tensor& input, const SortOptions& options = {});

/// The indices of sort.
[[nodiscard]] Tensor argsort(const Tensor& input, const SortOptions& options = {});

/// The `k` largest or smallest elements along a dimension, in order.
[[nodiscard]] ValuesAndIndices topk(const Tensor& input, int64_t k, const TopkOptions& options = {});

struct KthvalueOptions {
  int64_t dim = -1;
  bool keepdim = false;
};

/// The `k`-th smallest element along a dimension, counting from 1.
[[nodiscard]] ValuesAndIndices kthvalue(const Tensor& input, int64_t k, const KthvalueOptions& options = {});

/// The middle element, or the lower of the two in the middle. NaN if there is a NaN.
[[nodiscard]] Tensor median(const Tensor& input);
[[nodiscard]] ValuesAndIndices median(const Tensor& input, int64_t dim, const KeepdimOptions& options = {});

/// The median of the elements that are not NaN.
[[nodiscard]] Tensor nanmedian(const Tensor& input);
[[nodiscard]] ValuesAndIndices nanmedian(const Tensor& input, int64_t dim, const KeepdimOptions& options = {});

/// The most frequent element along `dim`, the smallest of them if there are several, and its last position.
[[nodiscard]] ValuesAndIndices mode(const Tensor& input, int64_t dim = -1, const KeepdimOptions& options = {});

struct UniqueOptions {
  std::optional<int64_t> dim{};  ///< compares whole slices along this dimension; none compares elements
};

/// The distinct elements, in ascending order. It synchronizes, and has no derivative.
[[nodiscard]] Tensor unique(const Tensor& input, const UniqueOptions& options = {});

struct UniqueResult {
  Tensor values;
  Tensor inverse_indices;  ///< where each element of the input is in `values`
  Tensor counts;           ///< how often each of `values` occurs
};

/// PyTorch's unique with `return_inverse` and `return_counts`.
[[nodiscard]] UniqueResult unique_all(const Tensor& input, const UniqueOptions& options = {});

/// Like unique and unique_all, but they drop only repeats that are neighbours, and do not sort.
[[nodiscard]] Tensor unique_consecutive(const Tensor& input, const UniqueOptions& options = {});
[[nodiscard]] UniqueResult unique_consecutive_all(const Tensor& input, const UniqueOptions& options = {});

struct SearchsortedOptions {
  bool out_int32 = false;
  bool right = false;  ///< gives the last place that keeps the order, not the first
  std::string side{};  ///< "left" or "right": another way to say `right`
  Tensor sorter{};     ///< the indices that sort the sequence, if it is not sorted
};

/// Where each of `values` would have to go for the last dimension of `sorted_sequence` to stay in order.
/// The sequence is a vector, or has the leading dimensions of `values`.
[[nodiscard]] Tensor searchsorted(const Tensor& sorted_sequence, const TensorOrScalar& values,
                                  const SearchsortedOptions& options = {});

struct BucketizeOptions {
  bool out_int32 = false;
  bool right = false;  ///< puts a value that equals a boundary in the bucket after it
};

/// The bucket of each element, among those that the ascending vector `boundaries` marks off.
[[nodiscard]] Tensor bucketize(const TensorOrScalar& input, const Tensor& boundaries,
                               const BucketizeOptions& options = {});

struct IsinOptions {
  bool assume_unique = false;  ///< has no effect
  bool invert = false;
};

/// Whether each of `elements` is among `test_elements`.
[[nodiscard]] Tensor isin(const Tensor& elements, const Tensor& test_elements, const IsinOptions& options = {});

}  // namespace reel
