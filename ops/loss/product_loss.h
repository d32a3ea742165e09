#pragma once

#include "reel/compiler/ir/program.h"
#include "reel/ops/linear/primitive.h"

namespace reel::detail {

/// The cross-entropy of the logits a @ b + bias, which it never stores. Only fuse_cross_entropy makes one.
///
/// The gradient of a row's loss is that row of `out` times its factor. A row whose label is negative gets zeros in all
/// three. The rows of `out` are padded to whole vectors with zeros, and the bias with anything. `labels` is int64,
/// `losses` and `factors` are float32, and each is one dense column.
struct ProductLoss final : PrimitiveOf<ProductLoss>, Arithmetic {
  enum Slot : uint8_t { out, a, b, bias, labels, losses, factors };

  [[nodiscard]] const char* name() const override { return "gemm_cross_entropy"; }
  void describe(Key& /*key*/) const override {}
  [[nodiscard]] Count arithmetic(Operands operands) const override { return MatrixProduct(1, 0).arithmetic(operands); }
};

/// The names of the two formulas for cross-entropy without weights or smoothing. The pass knows them by these
/// addresses.
inline constexpr char plain_loss_name[] = "cross_entropy";
inline constexpr char plain_gradient_name[] = "cross_entropy_backward";

/// Makes a ProductLoss of a large product whose result only goes into cross-entropy, where a kernel runs that.
void fuse_cross_entropy(Program& program);

}  // namespace reel::detail
