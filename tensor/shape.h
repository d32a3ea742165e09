#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "reel/tensor/error.h"
#include "reel/tensor/small_vector.h"

namespace reel {

/// The size of each dimension, with the interface of a vector. It prints as [2, 3].
class Shape : public detail::SmallVector<int64_t, 6> {
 public:
  using SmallVector::SmallVector;

  /// The product of the sizes.
  [[nodiscard]] int64_t numel() const {
    int64_t count = 1;
    for (const int64_t size : *this) count *= size;
    return count;
  }
};

/// The distance, in elements, between neighbours along each dimension. Never negative.
using Strides = Shape;

/// One dimension or several: `1`, `{0, 2}`. Negative ones count from the end.
class Dims : public Shape {
 public:
  using Shape::Shape;
  Dims() = default;
  Dims(const Shape& dims) : Shape(dims) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Dims(T dim) : Shape{static_cast<int64_t>(dim)} {}
};

/// The order of a tensor's dimensions in memory. `channels_last` is NHWC, `channels_last_3d` NDHWC.
enum class MemoryFormat : uint8_t { contiguous_format, channels_last, channels_last_3d };
using enum MemoryFormat;

[[nodiscard]] std::string to_string(const Shape& shape);

}  // namespace reel

template <>
struct fmt::formatter<reel::Shape> : reel::detail::TextFormatter<reel::Shape> {};
template <>
struct fmt::formatter<reel::Dims> : reel::detail::TextFormatter<reel::Dims> {};
