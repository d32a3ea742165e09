#pragma once

#include <concepts>
#include <cstdint>

#include "reel/tensor/shape.h"

namespace reel {

/// One number for every spatial dimension, or one for each: `3`, `{3, 5}`.
class Sizes : public Shape {
 public:
  using Shape::Shape;
  Sizes() = default;
  Sizes(const Shape& sizes) : Shape(sizes) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Sizes(T size) : Shape{static_cast<int64_t>(size)} {}
};

}  // namespace reel

template <>
struct fmt::formatter<reel::Sizes> : reel::detail::TextFormatter<reel::Sizes> {};
