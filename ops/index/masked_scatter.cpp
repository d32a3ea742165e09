#include "reel/ops/composite.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/index/index.h"

namespace reel {

using namespace detail;

Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source) {
  constexpr const char* op = "masked_scatter";
  return composite(op, {{"input", input}, {"mask", mask}, {"source", source}}, [&] {
    check_same_dtype(op, {{"input", input}, {"source", source}});
    if (mask.dtype() != bool_) fail(op, "mask must be bool, but is {}", mask.dtype());
    const Shape shape = broadcast_shapes(op, input.shape(), mask.shape());
    const Tensor flags = mask.expand(shape).flatten();
    require(flags.sum() <= source.numel(), "masked_scatter: source has fewer elements than mask has true ones");
    if (source.numel() == 0) return input.expand(shape).clone();
    const Tensor positions = (flags.cumsum(0) - 1).clamp(0, source.numel() - 1);
    return where(mask, source.flatten().index_select(0, positions).view(shape), input);
  });
}

Tensor Tensor::masked_scatter(const Tensor& mask, const Tensor& source) const {
  return reel::masked_scatter(*this, mask, source);
}

Tensor Tensor::masked_scatter_(const Tensor& mask, const Tensor& source) const {
  return composite("masked_scatter_", {{"the tensor", *this}},
                   [&] { return copy_(reel::masked_scatter(*this, mask, source)); });
}

}  // namespace reel
