#pragma once

#include <optional>
#include <tuple>

#include "reel/tensor/tensor.h"

// Reductions, over all dimensions or the given ones. Half types accumulate in float32. The forms that take `dims` are
// templates so that GCC 12, which can read `{.keepdim = true}` as the list {1}, prefers the others.
namespace reel {

/// Integers and bool_ give int64. A `dtype` converts the input first.
[[nodiscard]] Tensor sum(const Tensor& input, const SumOptions& options = {});
template <class = void>
[[nodiscard]] Tensor sum(const Tensor& input, const Dims& dims, const SumOptions& options = {}) {
  return input.sum(dims, options);
}
[[nodiscard]] Tensor prod(const Tensor& input, const SumOptions& options = {});
template <class = void>
[[nodiscard]] Tensor prod(const Tensor& input, const Dims& dims, const SumOptions& options = {}) {
  return input.prod(dims, options);
}

/// Integers need a floating-point `dtype`. The mean of nothing is NaN.
[[nodiscard]] Tensor mean(const Tensor& input, const SumOptions& options = {});
template <class = void>
[[nodiscard]] Tensor mean(const Tensor& input, const Dims& dims, const SumOptions& options = {}) {
  return input.mean(dims, options);
}

/// The extreme value. NaN propagates, and ties share the gradient evenly.
[[nodiscard]] Tensor amax(const Tensor& input, const KeepdimOptions& options = {});
template <class = void>
[[nodiscard]] Tensor amax(const Tensor& input, const Dims& dims, const KeepdimOptions& options = {}) {
  return input.amax(dims, options);
}
[[nodiscard]] Tensor amin(const Tensor& input, const KeepdimOptions& options = {});
template <class = void>
[[nodiscard]] Tensor amin(const Tensor& input, const Dims& dims, const KeepdimOptions& options = {}) {
  return input.amin(dims, options);
}
[[nodiscard]] Tensor max(const Tensor& input);
[[nodiscard]] Tensor min(const Tensor& input);

/// The extreme value along `dim`, and its first position, which alone gets the gradient.
[[nodiscard]] ValuesAndIndices max(const Tensor& input, int64_t dim, const KeepdimOptions& options = {});
[[nodiscard]] ValuesAndIndices min(const Tensor& input, int64_t dim, const KeepdimOptions& options = {});

/// The first position of the extreme value, along one dimension or in the flattened tensor. NaN counts as extreme.
[[nodiscard]] Tensor argmax(const Tensor& input, const KeepdimOptions& options = {});
template <class = void>
[[nodiscard]] Tensor argmax(const Tensor& input, const Dims& dims, const KeepdimOptions& options = {}) {
  return input.argmax(dims, options);
}
[[nodiscard]] Tensor argmin(const Tensor& input, const KeepdimOptions& options = {});
template <class = void>
[[nodiscard]] Tensor argmin(const Tensor& input, const Dims& dims, const KeepdimOptions& options = {}) {
  return input.argmin(dims, options);
}

/// Whether all values, or any, differ from 0. As in PyTorch, uint8 gives uint8 and an empty `dims` reduces nothing.
[[nodiscard]] Tensor all(const Tensor& input, const KeepdimOptions& options = {});
template <class = void>
[[nodiscard]] Tensor all(const Tensor& input, const Dims& dims, const KeepdimOptions& options = {}) {
  return input.all(dims, options);
}
[[nodiscard]] Tensor any(const Tensor& input, const KeepdimOptions& options = {});
template <class = void>
[[nodiscard]] Tensor any(const Tensor& input, const Dims& dims, const KeepdimOptions& options = {}) {
  return input.any(dims, options);
}

[[nodiscard]] Tensor count_nonzero(const Tensor& input, const Dims& dims = {});

/// log(sum(exp(input))), without overflow.
[[nodiscard]] Tensor logsumexp(const Tensor& input, const KeepdimOptions& options = {});
template <class = void>
[[nodiscard]] Tensor logsumexp(const Tensor& input, const Dims& dims, const KeepdimOptions& options = {}) {
  return input.logsumexp(dims, options);
}

/// The squared deviations from the mean over max(0, n − correction), and its root.
/// Outside the namespace write `reel::std(x)` or `x.std()`, since `std` alone also names a namespace.
[[nodiscard]] Tensor var(const Tensor& input, const VarianceOptions& options = {});
template <class = void>
[[nodiscard]] Tensor var(const Tensor& input, const Dims& dims, const VarianceOptions& options = {}) {
  return input.var(dims, options);
}
[[nodiscard]] Tensor std(const Tensor& input, const VarianceOptions& options = {});
template <class = void>
[[nodiscard]] Tensor std(const Tensor& input, const Dims& dims, const VarianceOptions& options = {}) {
  return input.std(dims, options);
}

struct VarAndMean {
  Tensor var;
  Tensor mean;

  operator std::tuple<Tensor&, Tensor&>() { return {var, mean}; }
};

/// Both from one pass over the input.
[[nodiscard]] VarAndMean var_mean(const Tensor& input, const Dims& dims, const VarianceOptions& options);
[[nodiscard]] VarAndMean var_mean(const Tensor& input, const VarianceOptions& options = {});
template <class = void>
[[nodiscard]] VarAndMean var_mean(const Tensor& input, const Dims& dims) {
  return var_mean(input, dims, {});
}

struct VectorNormOptions {
  detail::NamedFieldsOnly named{};
  double ord = 2;  ///< any real, or an infinity; 0 counts the values that are not 0
  bool keepdim = false;
  std::optional<DType> dtype{};
};

/// sum(|x|^ord)^(1 / ord). PyTorch reads `vector_norm(x, 1)` as `ord`, so the form with `dims` needs its options.
[[nodiscard]] Tensor vector_norm(const Tensor& input, const VectorNormOptions& options = {});
[[nodiscard]] Tensor vector_norm(const Tensor& input, const Dims& dims, const VectorNormOptions& options);

struct NormalizeOptions {
  double p = 2;
  Dims dim = 1;
  double eps = 1e-12;
};

/// input / max(its p-norm along `dim`, eps).
[[nodiscard]] Tensor normalize(const Tensor& input, const NormalizeOptions& options = {});

struct CosineSimilarityOptions {
  int64_t dim = 1;
  double eps = 1e-8;
};

/// x1 · x2 / (max(‖x1‖, eps) · max(‖x2‖, eps)) along `dim`, after broadcasting.
[[nodiscard]] Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, const CosineSimilarityOptions& options = {});

}  // namespace reel
