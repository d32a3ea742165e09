#pragma once

#include <cstdint>
#include <type_traits>

#include "reel/tensor/dtype.h"

namespace reel {

/// A plain number in an op: a bool, an integer or a real. It never widens a tensor's dtype within its kind.
class Scalar {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)) {
    if constexpr (!std::is_floating_point_v<T>) {
      integer_ = static_cast<int64_t>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
      dtype_ = std::is_same_v<T, bool> ? bool_ : int64;
    }
  }

  /// bool_, int64 or float64.
  [[nodiscard]] constexpr DType dtype() const { return dtype_; }

  /// The value as a T.
  template <class T>
  [[nodiscard]] constexpr T to() const {
    return dtype_ == float64 ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  double real_;
  int64_t integer_ = 0;
  DType dtype_ = float64;
};

}  // namespace reel
