#pragma once

#include "reel/runtime/allocate.h"
#include "reel/runtime/primitive.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail {

/// A CPU tensor without dimensions, as a number for a GPU's kernel.
class CpuScalar final : public ValueSource {
 public:
  explicit CpuScalar(const Tensor& value) : tensor(alias(value, layout_of(value))) {}

  int64_t next() override { return bits_of(reads(tensor)); }

  /// A real as a double, and anything else as an int64.
  static int64_t bits_of(const Operand& operand) {
    return dispatch_all(operand.dtype(), [&]<class T>() {
      const T value = *reinterpret_cast<const T*>(operand.address());
      return is_real_type<T> ? HostValue::real(convert<double>(value)).bits : convert<int64_t>(value);
    });
  }

  Tensor tensor;
};

}  // namespace reel::detail
