#pragma once

#include <bit>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "reel/tensor/tensor.h"

// Reaches the tensors and numbers in a step's arguments and results.
namespace reel::detail {

template <class T>
concept TensorSequence = std::is_same_v<T, std::vector<Tensor>> || std::is_same_v<T, TensorList>;
template <class T>
concept HasTupleSize = requires { std::tuple_size<T>::value; };
template <class T>
concept PlainNumber = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// Stands for any field while those of a struct are counted.
struct AnyField {
  template <class T>
  operator T() const;
};

/// The fields of an aggregate, or of a struct that converts to a tuple for std::tie.
template <class T, class... Fields>
constexpr size_t count_fields() {
  if constexpr (sizeof...(Fields) <= 12 && requires { T{Fields()..., AnyField()}; }) {
    return count_fields<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

template <class T>
concept PlainStruct = std::is_aggregate_v<T> && std::is_class_v<T> && !HasTupleSize<T> && count_fields<T>() >= 1 &&
                      count_fields<T>() <= 12;

/// References to the fields of `value`, which may be const.
template <class T>
auto fields_of(T& value) {
  constexpr size_t count = count_fields<std::remove_const_t<T>>();
#define REEL_FIELDS(n, ...)       \
  if constexpr (count == (n)) {   \
    auto& [__VA_ARGS__] = value;  \
    return std::tie(__VA_ARGS__); \
  }
  REEL_FIELDS(1, a)
  REEL_FIELDS(2, a, b)
  REEL_FIELDS(3, a, b, c)
  REEL_FIELDS(4, a, b, c, d)
  REEL_FIELDS(5, a, b, c, d, e)
  REEL_FIELDS(6, a, b, c, d, e, f)
  REEL_FIELDS(7, a, b, c, d, e, f, g)
  REEL_FIELDS(8, a, b, c, d, e, f, g, h)
  REEL_FIELDS(9, a, b, c, d, e, f, g, h, i)
  REEL_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  REEL_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  REEL_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
#undef REEL_FIELDS
}

/// Calls `visit` with each tensor, sequence of tensors and number in `value`.
template <class T, class Visit>
void for_each_part(T& value, const Visit& visit) {
  const auto visit_all = [&](auto&... parts) { (for_each_part(parts, visit), ...); };
  if constexpr (HasTupleSize<std::remove_const_t<T>>) {
    std::apply(visit_all, value);
  } else if constexpr (PlainStruct<std::remove_const_t<T>>) {
    std::apply(visit_all, fields_of(value));
  } else {
    visit(value);
  }
}

/// Whether all parts of a T are tensors, or else, if `WithOthers`, sequences of tensors or numbers.
template <class T, bool WithOthers>
constexpr bool is_made_of_tensors() {
  if constexpr (HasTupleSize<T>) {
    return []<size_t... I>(std::index_sequence<I...>) {
      return (is_made_of_tensors<std::remove_cvref_t<std::tuple_element_t<I, T>>, WithOthers>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (PlainStruct<T>) {
    return is_made_of_tensors<decltype(fields_of(std::declval<T&>())), WithOthers>();
  } else {
    return std::is_same_v<T, Tensor> || (WithOthers && (TensorSequence<T> || PlainNumber<T>));
  }
}

/// Lists the tensors in `value`, and all else about it as integers.
template <class T, class Tensors, class Scalars>
void take_apart(const T& value, Tensors& tensors, Scalars& scalars) {
  for_each_part(value, [&]<class Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, Tensor>) {
      tensors.push_back(part);
    } else if constexpr (TensorSequence<Part>) {
      scalars.push_back(static_cast<int64_t>(part.size()));
      tensors.append(part.begin(), part.end());
    } else if constexpr (std::is_floating_point_v<Part>) {
      scalars.push_back(std::bit_cast<int64_t>(static_cast<double>(part)));
    } else {
      scalars.push_back(static_cast<int64_t>(part));
    }
  });
}

}  // namespace reel::detail
