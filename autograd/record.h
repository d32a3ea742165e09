#pragma once

#include <functional>
#include <string_view>

#include "reel/autograd/grad_mode.h"
#include "reel/tensor/tensor.h"

namespace reel {
namespace detail {
class Entry;
}

namespace autograd {

/// One gradient for each input, in their order. An undefined one, or one left off the end, is zero.
/// The tape sums each to its input's shape, and converts it to its input's dtype and device.
using Grads = TensorList;

/// What a backward closure is given.
class Backward {
 public:
  /// The gradient of a result: zeros if nothing depends on that result.
  [[nodiscard]] const Tensor& grad(size_t output = 0) const;
  /// False if grad() would only be zeros.
  [[nodiscard]] bool has_grad(size_t output) const;
  /// Whether anyone wants the gradient of that input.
  [[nodiscard]] bool needs_grad(size_t input) const;
  /// A saved tensor. Throws if it has been written to since.
  [[nodiscard]] Tensor saved(size_t index) const;
  [[nodiscard]] const Shape& input_shape(size_t input) const;
  [[nodiscard]] DType input_dtype(size_t input) const;

  /// \cond
  Backward(detail::Entry& entry, TensorList& grads, const detail::SmallVector<bool, 8>& needed)
      : entry_(entry), grads_(grads), needed_(needed) {}
  /// \endcond

 private:
  detail::Entry& entry_;
  TensorList& grads_;
  const detail::SmallVector<bool, 8>& needed_;
};

/// Must capture no Tensor: list it under `saved`, where it is checked for changes and cannot make a cycle.
using BackwardFunction = std::function<Grads(const Backward&)>;

/// An op, as the tape knows it.
struct Op {
  std::string_view name{};
  TensorList inputs{};  ///< may hold undefined tensors, and ones that need no gradient
  TensorList saved{};   ///< inputs, results or anything else that the closure reads
  /// Set this if the closure is not written with differentiable ops, or reads a saved tensor that is neither an input
  /// nor a result but depends on one. Differentiating its gradients is then an error that names the op.
  bool once_differentiable = false;
};

/// Puts an op on the tape if grad mode is on and an input requires a gradient, and returns its result.
/// Compute `result` from detached inputs or under NoGrad; any history that it has is replaced.
[[nodiscard]] Tensor record(const Op& op, Tensor result, BackwardFunction backward);

/// The same for several results. Those that are not floating-point get no history.
[[nodiscard]] TensorList record(const Op& op, TensorList results, BackwardFunction backward);

}  // namespace autograd
}  // namespace reel
