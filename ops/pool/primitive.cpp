#include "reel/ops/pool/primitive.h"

namespace reel::detail {

const char* Pool::name() const {
  constexpr const char* names[] = {"max_pool",          "max_pool_correct", "max_pool_select",
                                   "max_pool_backward", "avg_pool",         "avg_pool_backward"};
  return names[static_cast<int>(pass)];
}

void Pool::describe(Key& key) const {
  key << pass << format << window.rank << window.divisor << window.counts_padding << window.adaptive;
  for (int d = 0; d < 3; ++d) key << window.size[d] << window.stride[d] << window.padding[d] << window.dilation[d];
}

PoolShape Pool::shape(Uses operands, int64_t lanes) const {
  const Volumes from = input(operands);
  const Volumes to = output(operands);
  PoolShape sizes{{}, {}, extent_of(from.inner / lanes)};
  for (size_t d = 0; d < 3; ++d) {
    sizes.input[d] = extent_of(from.size[d]);
    sizes.output[d] = extent_of(to.size[d]);
  }
  return sizes;
}

}  // namespace reel::detail
