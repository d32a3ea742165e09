#include "reel/ops/pad/pad.h"

#include <algorithm>

#include "reel/autograd/complex.h"
#include "reel/autograd/record.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/window/remap.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

using namespace detail;

/// The dimension that pair number `pair` of the amounts belongs to.
size_t dimension_of(const Tensor& input, size_t pair) { return input.shape().size() - 1 - pair; }

Tensor pad_with_constant(const Tensor& input, const Shape& amounts, Scalar value) {
  Layout kept = layout_of(input);
  Shape shape = kept.shape;
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    const size_t d = dimension_of(input, pair);
    const int64_t before = amounts[2 * pair];
    const int64_t after = amounts[2 * pair + 1];
    shape[d] += before + after;
    kept.shape[d] += std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    kept.offset -= std::min<int64_t>(before, 0) * kept.strides[d];
    if (kept.shape[d] < 0) fail("pad", "amounts {} remove more than input {} has", amounts, input.shape());
  }
  check_shape("pad", shape);

  const Tensor result = allocate(shape, input.dtype(), input.device(), suggested_format(layout_of(input)));
  Layout inside{kept.shape, result.strides(), 0, input.dtype()};
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    inside.offset += std::max<int64_t>(amounts[2 * pair], 0) * inside.strides[dimension_of(input, pair)];
  }
  if (kept.shape != shape) fill_with(result, value);
  if (kept.shape.numel() > 0) copy_into(alias(result, inside), alias(input, kept));

  return autograd::record({.name = "pad", .inputs = {input}}, result,
                          [amounts](const autograd::Backward& backward) -> autograd::Grads {
                            Shape opposite = amounts;
                            for (int64_t& amount : opposite) amount = -amount;
                            return {pad_with_constant(backward.grad(), opposite, 0)};
                          });
}

Tensor pad_from_edges(Tensor input, const Shape& amounts, AxisMap::Kind kind, std::string_view mode) {
  const Shape shape = input.shape();
  const auto rank = static_cast<int64_t>(amounts.size() / 2);
  if (rank < 1 || rank > 3 || input.dim() - rank < 1 || input.dim() - rank > 2) {
    fail("pad",
         "mode \"{}\" pads the 1 to 3 dimensions after [batch, channels] or [channels], which amounts {} for input {} "
         "do not",
         mode, amounts, shape);
  }
  const auto refuse_as_empty = [&] {
    fail("pad", "amounts {} leave nothing of input {} for mode \"{}\"", amounts, shape, mode);
  };
  std::array<AxisMap, 3> axes{};
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    const size_t d = dimension_of(input, pair);
    int64_t before = amounts[2 * pair];
    const int64_t after = amounts[2 * pair + 1];
    int64_t size = shape[d];
    const int64_t padded = size + before + after;
    if (kind == AxisMap::Kind::circular) {  // What is removed does not wrap round.
      size += std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
      if (size > 0 && size < shape[d])
        input = input.narrow(static_cast<int64_t>(d), -std::min<int64_t>(before, 0), size);
      before = std::max<int64_t>(before, 0);
    }
    if (shape[d] < 1 || size < 0 || padded < 0) {
      refuse_as_empty();
    }
    const int64_t most = kind == AxisMap::Kind::reflect ? size - 1 : size;
    if (kind != AxisMap::Kind::replicate && std::max(before, after) > most) {
      fail("pad", "mode \"{}\" can add at most {} to a side of dimension {} of input {}, but amounts are {}", mode,
           most, d, shape, amounts);
    }
    axes[2 - pair] = {kind, input.shape()[d], padded, before};
  }
  const auto is_empty = [](const AxisMap& axis) { return axis.outputs == 0; };
  if (kind != AxisMap::Kind::circular && std::all_of(axes.end() - rank, axes.end(), is_empty)) refuse_as_empty();
  return remap("pad", input, rank, axes);
}

}  // namespace

Tensor pad(const Tensor& input, const Shape& amounts, const PadOptions& options) {
  check_defined("pad", "input", input);
  const int mode = choose("pad", "mode", options.mode, {"reflect", "replicate", "circular", "constant"});
  if (input.is_complex() && mode != 3)
    return by_parts(input, [&](const Tensor& part) { return pad(part, amounts, options); });
  if (amounts.size() % 2 != 0 || amounts.size() / 2 > input.shape().size()) {
    fail("pad", "amounts {} must be a pair (before, after) for each of some last dimensions of input {}", amounts,
         input.shape());
  }
  constexpr int64_t limit = int64_t{1} << 60;
  if (std::any_of(amounts.begin(), amounts.end(), [](int64_t amount) { return amount < -limit || amount > limit; })) {
    fail("pad", "amounts {} are too large for any tensor", amounts);
  }
  if (mode == 3) return pad_with_constant(input, amounts, options.value);
  if (options.value.to<double>() != 0) fail("pad", "only mode \"constant\" takes a value, not \"{}\"", options.mode);
  return pad_from_edges(input, amounts, static_cast<AxisMap::Kind>(mode), options.mode);
}

}  // namespace reel
