#include "reel/ops/reduce/reduction.h"

#include <algorithm>

#include "reel/runtime/allocate.h"
#include "reel/tensor/checks.h"

namespace reel::detail {
namespace {

const Shape& shape_of(const char* op, const Tensor& input) {
  check_defined(op, "input", input);
  return input.shape();
}

}  // namespace

Reduction::Reduction(const char* name, const Tensor& input, const Dims& dims, bool keepdim)
    : Reduction(name, shape_of(name, input), dims, keepdim) {}

Reduction::Reduction(const char* name, const Shape& input, const Dims& dims, bool keepdim)
    : op(name), source(input), kept(input) {
  const auto rank = static_cast<int64_t>(input.size());
  const Dims chosen = wrap_dims(op, dims, rank);
  for (int64_t d = 0; d < rank; ++d) {
    const bool reduced = chosen.empty() || std::find(chosen.begin(), chosen.end(), d) != chosen.end();
    if (reduced) {
      over.push_back(d);
      count *= std::exchange(kept[d], 1);
    }
    if (!reduced || keepdim) result.push_back(kept[d]);
  }
}

Tensor Reduction::finish(Tensor reduced) const {
  if (result.size() == kept.size()) return reduced;
  Layout layout = layout_of(reduced);
  for (size_t i = over.size(); i-- > 0;) layout.strides.erase(layout.strides.begin() + over[i]);
  layout.shape = result;
  Tensor squeezed = alias(reduced, std::move(layout));
  if (!reduced.requires_grad()) return squeezed;
  squeezed = autograd::record({.name = "squeeze", .inputs = {reduced}}, std::move(squeezed),
                              [](const autograd::Backward& backward) {
                                return autograd::Grads{backward.grad().reshape(backward.input_shape(0))};
                              });
  // Nobody else holds `reduced`, so a write need not reach its history.
  squeezed.impl().untracked = false;
  return squeezed;
}

void Reduction::check_not_empty() const {
  if (count == 0) fail(op, "has no value over nothing, and dimensions {} of {} hold no elements", over, source);
}

}  // namespace reel::detail
