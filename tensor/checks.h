#pragma once

#include <initializer_list>
#include <string_view>

#include "reel/tensor/layout.h"
#include "reel/tensor/tensor.h"

// The argument checks that many ops share. `what` is the parameter's name.
namespace reel::detail {

struct Named {
  std::string_view what;
  const Tensor& tensor;
};

[[noreturn]] void fail_undefined(std::string_view op, std::string_view what);
inline void check_defined(std::string_view op, std::string_view what, const Tensor& tensor) {
  if (!tensor.defined()) fail_undefined(op, what);
}
/// Defined, and of a floating-point dtype.
void check_floating(std::string_view op, std::string_view what, const Tensor& tensor);
/// Defined, with `lowest` to `highest` dimensions.
void check_rank(std::string_view op, std::string_view what, const Tensor& tensor, int64_t lowest, int64_t highest);
inline void check_rank(std::string_view op, std::string_view what, const Tensor& tensor, int64_t rank) {
  check_rank(op, what, tensor, rank, rank);
}
void check_shape_is(std::string_view op, std::string_view what, const Tensor& tensor, const Shape& shape);
/// These two pass over undefined tensors.
void check_same_device(std::string_view op, std::initializer_list<Named> tensors);
void check_same_dtype(std::string_view op, std::initializer_list<Named> tensors);
/// Refuses a target in which several elements share an address, such as an expanded tensor.
void check_no_self_overlap(std::string_view op, const Tensor& target);
/// The position of `value` among `choices`.
int choose(std::string_view op, std::string_view what, std::string_view value,
           std::initializer_list<std::string_view> choices);
/// The same for an environment variable. One that is unset or empty means the first choice.
int choose_from_environment(std::string_view op, const char* variable, std::initializer_list<std::string_view> choices);

}  // namespace reel::detail
