#pragma once

#include <concepts>
#include <functional>
#include <utility>

#include "reel/tensor/tensor.h"

namespace reel::autograd {

struct GradcheckOptions {
  double eps = 1e-6;
  double atol = 1e-5;
  double rtol = 1e-3;
};

/// A function of a list of tensors, with any number of results.
using TensorFunction = std::function<TensorList(const TensorList&)>;

/// Compares every entry of the Jacobian from the tape with central differences, for the inputs that require a
/// gradient. Those must be float64. Throws an Error that shows the worst entry. Every evaluation gets the same random
/// numbers, and neither the inputs nor their gradients change.
void gradcheck(const TensorFunction& function, const TensorList& inputs, const GradcheckOptions& options = {});

/// The same check of the gradients' own gradients.
void gradgradcheck(const TensorFunction& function, const TensorList& inputs, const GradcheckOptions& options = {});

}  // namespace reel::autograd

namespace reel::detail {

template <class Function, size_t... I>
autograd::TensorFunction over_list(const Function& function, std::index_sequence<I...> /*positions*/) {
  return [&function](const TensorList& inputs) { return TensorList{function(inputs[I]...)}; };
}

}  // namespace reel::detail

namespace reel::autograd {

/// For a function that takes its tensors one by one: `gradcheck(f, x, w)`.
template <class Function, std::same_as<Tensor>... Tensors>
  requires std::invocable<const Function&, const Tensors&...>
void gradcheck(const Function& function, const Tensors&... inputs) {
  gradcheck(detail::over_list(function, std::index_sequence_for<Tensors...>()), TensorList{inputs...});
}

template <class Function, std::same_as<Tensor>... Tensors>
  requires std::invocable<const Function&, const Tensors&...>
void gradgradcheck(const Function& function, const Tensors&... inputs) {
  gradgradcheck(detail::over_list(function, std::index_sequence_for<Tensors...>()), TensorList{inputs...});
}

}  // namespace reel::autograd
