#include "reel/ops/linear/primitive.h"

namespace reel::detail {

std::optional<MatrixWalk> walk_of(const Layout& layout, bool prefer_transposed) {
  const Shape& shape = layout.shape;
  const Strides& strides = layout.strides;
  const size_t row = shape.size() - 2;

  MatrixWalk walk;
  int64_t walked = 1;
  for (size_t d = row; d-- > 0;) {
    if (shape[d] == 1) continue;
    if (walked == 1) walk.batch_stride = strides[d];
    if (strides[d] != walk.batch_stride * walked) return {};
    walked *= shape[d];
  }

  for (const bool by_column : {prefer_transposed, !prefer_transposed}) {
    const size_t across = by_column ? row + 1 : row;
    const size_t along = by_column ? row : row + 1;
    walk.transposed = by_column;
    walk.leading = shape[across] == 1 ? shape[along] : strides[across];
    if ((shape[along] == 1 || strides[along] == 1) && walk.leading >= shape[along]) return walk;
  }
  return {};
}

ProductShape::ProductShape(Uses operands)
    : batch(
          Shape(operands[MatrixProduct::out].shape().begin(), operands[MatrixProduct::out].shape().end() - 2).numel()),
      m(operands[MatrixProduct::out].shape().end()[-2]),
      n(operands[MatrixProduct::out].shape().back()),
      k(operands[MatrixProduct::a].shape().back()),
      out(*walk_of(operands[MatrixProduct::out].layout)),
      a(*walk_of(operands[MatrixProduct::a].layout, operands[MatrixProduct::row_sums].defined())),
      b(*walk_of(operands[MatrixProduct::b].layout)) {}

const Store* redirecting_store(const Node& product) {
  const Store* store = product.sole_store_of(MatrixProduct::out);
  if (store == nullptr || store->keeps_result || store->target().alignment() < 16) return nullptr;
  if (product.lies_like_result(*store, store->target())) return store;
  const std::optional<MatrixWalk> walk = walk_of(store->region.use_of(store->target()).layout);
  const int64_t unit = 16 / element_size(store->target().dtype);
  return walk && !walk->transposed && walk->leading % unit == 0 && walk->batch_stride % unit == 0 ? store : nullptr;
}

}  // namespace reel::detail
