#pragma once

#include <optional>

#include "reel/compiler/ir/node.h"
#include "reel/runtime/arithmetic.h"
#include "reel/runtime/launch.h"

namespace reel::detail {

/// How BLAS walks a batch of matrices.
struct MatrixWalk {
  int64_t leading = 0;      ///< from one line to the next
  bool transposed = false;  ///< the lines are columns
  int64_t batch_stride = 0;
};

/// Nothing if the last two dimensions have no unit stride, or those before them need more than one stride.
/// A row or column can be walked both ways, and then `prefer_transposed` decides.
std::optional<MatrixWalk> walk_of(const Layout& layout, bool prefer_transposed = false);

/// A MatrixProduct's operands, in BLAS's terms. `out` is never transposed.
struct ProductShape {
  explicit ProductShape(Uses operands);

  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
  MatrixWalk out;
  MatrixWalk a;
  MatrixWalk b;
};

/// What gemm_into launches, once the operands are not empty, have equal leading dimensions and can be walked.
/// The vectors are contiguous. `row_sums`, which needs a transposed `a`, is for the GPU only. So are half types, except
/// that the CPU takes such a `b` beside operands of float32.
class MatrixProduct final : public PrimitiveOf<MatrixProduct>, public Arithmetic {
 public:
  enum Slot : uint8_t { out, a, b, bias, row_sums, slots };

  MatrixProduct(double alpha, double beta) : alpha_(alpha), beta_(beta) {}

  [[nodiscard]] const char* name() const override { return "gemm"; }
  void describe(Key& key) const override { key << alpha_ << beta_; }
  void describe_for_passes(Key& key) const override { key << is_plain(); }
  [[nodiscard]] Count arithmetic(Operands operands) const override {
    return {2.0 * static_cast<double>(operands[a].shape().numel()) * static_cast<double>(operands[b].shape().back()),
            operands[a].dtype()};
  }

  [[nodiscard]] double alpha() const { return alpha_; }
  [[nodiscard]] double beta() const { return beta_; }
  [[nodiscard]] bool is_plain() const { return alpha_ == 1 && beta_ == 0; }

 private:
  double alpha_;
  double beta_;
};

/// Whether the node computes a @ b, with or without a bias, and nothing else.
inline bool is_plain_product(const Node& node) {
  return node.is<MatrixProduct>() && node.core_as<MatrixProduct>().is_plain() &&
         !node.operands[MatrixProduct::row_sums].defined();
}

/// The store of a product that BLAS could do by writing to the store's target instead: the result is not kept, and the
/// target has aligned rows. Else null. Whether the store's function can be done too is the caller's question.
const Store* redirecting_store(const Node& product);

}  // namespace reel::detail
