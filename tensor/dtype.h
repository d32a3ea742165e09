#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "reel/tensor/error.h"

namespace reel {

/// The type of a tensor's elements.
enum class DType : uint8_t { bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64 };
using enum DType;

/// Bytes per element.
[[nodiscard]] constexpr int64_t element_size(DType dtype) {
  constexpr int64_t sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<int>(dtype)];
}

[[nodiscard]] constexpr bool is_floating_point(DType dtype) { return dtype >= float16; }

/// The smallest type that holds both, by PyTorch's rules.
[[nodiscard]] constexpr DType promote_types(DType a, DType b) {
  const DType low = a < b ? a : b;
  const DType high = a < b ? b : a;
  if (low == uint8 && high == int8) return int16;
  return low == float16 && high == bfloat16 ? float32 : high;
}

/// "float32", "bool" and so on.
[[nodiscard]] std::string to_string(DType dtype);

namespace detail {

constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }

/// The type in which arithmetic on `dtype` is done: float32 for the half types, int64 for all integers.
constexpr DType math_dtype(DType dtype) {
  if (is_floating_point(dtype)) return dtype == float64 ? float64 : float32;
  return dtype == bool_ ? bool_ : int64;
}

struct Float16;
struct BFloat16;

/// The dtype that holds a C++ type. Unsigned types wider than a byte widen.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) return bool_;
  if constexpr (std::is_same_v<T, Float16>) return float16;
  if constexpr (std::is_same_v<T, BFloat16>) return bfloat16;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  if constexpr (std::is_integral_v<T> && sizeof(T) == 1) return std::is_signed_v<T> ? int8 : uint8;
  if constexpr (std::is_integral_v<T> && sizeof(T) == 2) return std::is_signed_v<T> ? int16 : int32;
  return sizeof(T) == 4 && std::is_signed_v<T> ? int32 : int64;
}

/// Whether T has the very representation of its dtype, so that memory can be shared or copied bytewise.
template <class T>
concept Element =
    std::is_arithmetic_v<T> && element_size(dtype_of<T>()) == sizeof(T) && (std::is_signed_v<T> || sizeof(T) == 1);

}  // namespace detail
}  // namespace reel

template <>
struct fmt::formatter<reel::DType> : reel::detail::TextFormatter<reel::DType> {};
