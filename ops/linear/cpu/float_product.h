#pragma once

#include <algorithm>

#include "reel/backend/cpu/direct_products.h"
#include "reel/backend/cpu/tile_store.h"
#include "reel/ops/linear/primitive.h"

namespace reel::detail {

/// With more rows, it pays to pack the right factor.
inline bool has_few_rows(const Node& product) { return product.operands[MatrixProduct::out].shape().end()[-2] <= 16; }

/// A small result of very many terms, with factors that lie as they do in the gradient of a narrow layer's weight.
/// With only 128-bit vectors, OpenBLAS keeps those.
inline bool is_deep(const Node& product) {
  if (cpu::chosen_isa() == cpu::Isa::baseline) return false;
  const ProductShape shape(product.operands);
  const int64_t longer = std::max(shape.m, shape.n);
  return shape.batch == 1 && shape.a.transposed && !shape.b.transposed && shape.n >= 8 && longer < 256 &&
         shape.k >= std::max<int64_t>(8 * longer, 1024);
}

/// A MatrixProduct in float32, as the CPU's own kernels take it.
struct FloatProduct {
  static bool takes(const Node& node) { return node.operands[MatrixProduct::out].dtype() == float32; }

  FloatProduct(const Node& node, Uses operands)
      : shape(operands),
        b_dtype(operands[MatrixProduct::b].dtype()),
        alpha(static_cast<float>(node.core_as<MatrixProduct>().alpha())),
        beta(static_cast<float>(node.core_as<MatrixProduct>().beta())) {}

  /// What computes a rectangle of one result of the batch. With `elsewhere`, the rectangle goes there instead.
  [[nodiscard]] cpu::DirectProduct part(const Run& run, int64_t index, const cpu::Rectangle& area,
                                        float* elsewhere = nullptr) const {
    const int64_t a_row_stride = shape.a.transposed ? 1 : shape.a.leading;
    const int64_t b_offset = index * shape.b.batch_stride + area.column * (shape.b.transposed ? shape.b.leading : 1);
    const int64_t c_offset = index * shape.out.batch_stride + area.row * shape.out.leading + area.column;
    const float* bias = run.at<const float>(MatrixProduct::bias);
    return {.m = area.rows,
            .n = area.columns,
            .k = shape.k,
            .a = run.at<const float>(MatrixProduct::a) + index * shape.a.batch_stride + area.row * a_row_stride,
            .a_row_stride = a_row_stride,
            .a_column_stride = shape.a.transposed ? shape.a.leading : 1,
            .b = run.at<const std::byte>(MatrixProduct::b) + b_offset * element_size(b_dtype),
            .b_leading = shape.b.leading,
            .b_dtype = b_dtype,
            .c = elsewhere != nullptr ? elsewhere : run.at<float>(MatrixProduct::out) + c_offset,
            .c_leading = elsewhere != nullptr ? area.columns : shape.out.leading,
            .alpha = alpha,
            .beta = beta,
            .bias = bias != nullptr ? bias + area.column : nullptr};
  }

  ProductShape shape;
  DType b_dtype;
  float alpha;
  float beta;
};

}  // namespace reel::detail
