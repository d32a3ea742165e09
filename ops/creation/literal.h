#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "reel/tensor/scalar.h"

namespace reel {
namespace detail {
struct LiteralReader;
}

/// What tensor() takes: a number, a std::vector or std::span, or a braced list of these.
/// It refers to a vector's memory, so it is for parameters only.
class TensorLiteral {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorLiteral(T number) : number_(number) {}

  TensorLiteral(std::initializer_list<TensorLiteral> items) : length_(items.size()), items_(items) {}

  template <class T, size_t Extent>
  TensorLiteral(std::span<T, Extent> values) : length_(values.size()) {
    take<std::remove_const_t<T>>(values);
  }

  template <class T>
  TensorLiteral(const std::vector<T>& values) : length_(values.size()) {
    take<T>(values);
  }

 private:
  friend struct detail::LiteralReader;

  template <class T, class Range>
  void take(const Range& values) {
    if constexpr (std::is_arithmetic_v<T>) dtype_ = detail::dtype_of<T>();
    if constexpr (detail::Element<T> && !std::is_same_v<T, bool>) {
      memory_ = values.data();
    } else {
      items_.reserve(values.size());
      for (const T& value : values) items_.emplace_back(value);
    }
  }

  std::optional<Scalar> number_;
  size_t length_ = 0;
  std::vector<TensorLiteral> items_;
  const void* memory_ = nullptr;  ///< stands for `items_` when the elements lie in one typed run
  std::optional<DType> dtype_;
};

}  // namespace reel
