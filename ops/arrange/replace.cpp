// Copies in which a view has been replaced.
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/composite.h"

namespace reel {
namespace {

using namespace detail;

Tensor replaced(const char* op, const Tensor& input, const Tensor& src,
                const std::function<Tensor(const Tensor&)>& view_of) {
  return composite(op, {{"input", input}, {"src", src}}, [&] {
    Tensor result = input.clone();
    const Tensor part = view_of(result);
    check_shape_is(op, "src", src, part.shape());
    part.copy_(src);
    return result;
  });
}

}  // namespace

Tensor select_scatter(const Tensor& input, const Tensor& src, int64_t dim, int64_t index) {
  return replaced("select_scatter", input, src, [&](const Tensor& x) { return x.select(dim, index); });
}

Tensor slice_scatter(const Tensor& input, const Tensor& src, const SliceScatterOptions& options) {
  return replaced("slice_scatter", input, src, [&](const Tensor& x) {
    return x.slice(options.dim, options.start, options.end, {.step = options.step});
  });
}

Tensor diagonal_scatter(const Tensor& input, const Tensor& src, const DiagonalOptions& options) {
  return replaced("diagonal_scatter", input, src, [&](const Tensor& x) { return x.diagonal(options); });
}

}  // namespace reel
