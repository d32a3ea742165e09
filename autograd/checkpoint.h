#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "reel/autograd/grad_mode.h"
#include "reel/tensor/tensor.h"

namespace reel::detail {

/// Calls `first`, and drops what its ops saved. When a backward pass needs that, it calls `again` with the inputs.
void run_checkpointed(const TensorList& inputs, const std::function<void()>& first,
                      std::function<void(const TensorList&)> again);

}  // namespace reel::detail

namespace reel::autograd {

/// Returns `function(inputs...)`, but keeps only the inputs for the backward pass, which calls the function again.
/// The second call gets the same random numbers and Autocast, and leaves running statistics alone. Gradients also reach
/// the parameters that the function closes over.
///
/// The function is copied, or referred to if it cannot be, like a module. Whatever it refers to must outlive the
/// backward pass, so capture local variables by value: `[this, mask](const Tensor& x) { return block(x, mask); }`.
template <class Function, std::same_as<Tensor>... Tensors>
[[nodiscard]] auto checkpoint(Function&& function, const Tensors&... inputs) {
  using Copy = std::decay_t<Function>;
  using Kept = std::conditional_t<std::is_copy_constructible_v<Copy>, Copy,
                                  std::reference_wrapper<std::remove_reference_t<Function>>>;
  static_assert(std::is_copy_constructible_v<Copy> || std::is_lvalue_reference_v<Function>,
                "a function that cannot be copied must have a name, and outlive the backward pass");
  if (!is_grad_enabled()) return function(inputs...);

  std::optional<std::decay_t<decltype(function(inputs...))>> result;
  auto again = [kept = Kept(function)]<size_t... I>(std::index_sequence<I...>,
                                                    [[maybe_unused]] const TensorList& saved) {
    Kept fresh = kept;  // a function with state starts from the same state each time
    (void)fresh(saved[I]...);
  };
  detail::run_checkpointed(
      {inputs...}, [&] { result.emplace(function(inputs...)); },
      [again](const TensorList& saved) { again(std::index_sequence_for<Tensors...>(), saved); });
  return std::move(*result);
}

}  // namespace reel::autograd
