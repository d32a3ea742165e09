#pragma once

#include "reel/runtime/arithmetic.h"
#include "reel/runtime/launch.h"

// `linear` under Autocast's float8.
namespace reel::detail {

/// False too for arguments that `linear` refuses.
bool runs_in_float8(const Tensor& input, const Tensor& weight, const Tensor& bias);
Tensor float8_linear(const Tensor& input, const Tensor& weight, const Tensor& bias);

// The GPU's primitives. Their matrices are contiguous, with sizes that are multiples of this.
inline constexpr int64_t float8_unit = 16;

/// out[m, n] = a[m, k] @ b[n, k].t() * a_scale * b_scale. Both scales are float32 scalars, or both are absent.
struct Float8Product final : PrimitiveOf<Float8Product>, Arithmetic {
  enum Slot : uint8_t { out, a, b, a_scale, b_scale };

  explicit Float8Product(bool is_rough) : sums_roughly(is_rough) {}

  [[nodiscard]] const char* name() const override { return "float8_gemm"; }
  void describe(Key& key) const override { key << sums_roughly; }
  void describe_for_passes(Key& key) const override { describe(key); }
  [[nodiscard]] Count arithmetic(Operands operands) const override {
    return {2.0 * static_cast<double>(operands[a].shape().numel()) * static_cast<double>(operands[b].shape()[0]),
            operands[a].dtype()};
  }

  bool sums_roughly;  ///< all in the tensor cores' accumulators, which are narrower than float32
};

/// out[j, i] = in[i, j] * (row_scales[i] / scale), in the float8 type of both. Without row scales it only transposes.
/// `untransposed`, which may be absent, gets the same values.
struct Float8Transposition final : PrimitiveOf<Float8Transposition> {
  enum Slot : uint8_t { out, in, row_scales, scale, untransposed };

  [[nodiscard]] const char* name() const override { return "float8_transpose"; }
  void describe(Key& /*key*/) const override {}
};

}  // namespace reel::detail
