// The ops that find or count values. The shapes of their results depend on the data.
#include <algorithm>

#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"
#include "reel/ops/index/index.h"
#include "reel/ops/index/nonzero.kernel.h"
#include "reel/ops/index/selection.h"
#include "reel/ops/scan/scan.h"
#include "reel/runtime/observer.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;
using namespace detail::indexing;

namespace {

void check_integers(const char* op, const Tensor& input) {
  check_defined(op, "input", input);
  if (input.is_floating_point() || input.dtype() == bool_) {
    fail(op, "input {} must hold integers, but is {}; convert it with to(int64)", input.shape(), input.dtype());
  }
}

/// The largest of `labels` plus one.
int64_t count_classes(const char* op, const Tensor& labels, std::string_view remedy) {
  note_host_effect(op, remedy);
  if (const auto lowest = labels.min().item<int64_t>(); lowest < 0) {
    fail(op, "input must not be negative, but holds {}", lowest);
  }
  const auto highest = labels.max().item<int64_t>();
  if (highest == INT64_MAX) fail(op, "input holds {}, which is too large to count up to", highest);
  return highest + 1;
}

}  // namespace

Tensor detail::true_positions(const char* op, const Tensor& mask) {
  note_host_effect(op, "the shape of its result depends on the data; keep the shape, with where or masked_fill");
  if (mask.numel() == 0) return allocate({0}, int64, mask.device());
  const Tensor flat = reshaped_alias(packed(mask), {mask.numel()});
  const int64_t chunks = ceil_div(mask.numel(), mask_chunk);
  const Tensor counts = allocate({chunks}, int64, mask.device());
  launch_kernel({op, chunks, mask_chunk}, CountTrue{}, flat, counts);
  const Tensor ends = cumsum(counts, 0);
  Tensor positions = allocate({ends[-1].item<int64_t>()}, int64, mask.device());
  if (positions.numel() > 0) launch_kernel({op, chunks, mask_chunk}, ListTrue{}, flat, ends, positions);
  return positions;
}

Tensor nonzero(const Tensor& input) {
  static const Formula is_set("nonzero", [](Value x) { return x != 0; });
  static const Formula coordinate(
      "nonzero", [](Value position, Value step, Value size) { return remainder(floor_div(position, step), size); });
  check_defined("nonzero", "input", input);
  const Tensor positions = true_positions(
      "nonzero", input.dtype() == bool_ ? input : evaluate(is_set, {input}, {.outputs = {{.dtype = bool_}}}));
  if (input.dim() == 1) return reshaped_alias(positions, {positions.numel(), 1});
  Tensor coordinates = allocate({positions.numel(), input.dim()}, int64, input.device());
  if (coordinates.numel() == 0) return coordinates;
  const Strides steps = contiguous_strides(input.shape());
  for (int64_t d = 0; d < input.dim(); ++d) {
    evaluate_into({coordinates.select(1, d)}, coordinate, {positions, steps[d], input.size(d)});
  }
  return coordinates;
}

Tensor one_hot(const Tensor& input, const OneHotOptions& options) {
  static const Formula matches("one_hot", [](Value label, Value column, Value classes) {
    return where(index_in_range(label, classes) && label == column, 1, 0);
  });
  check_integers("one_hot", input);
  int64_t classes = options.num_classes;
  if (classes == -1 && input.numel() > 0) classes = count_classes("one_hot", input, "give num_classes");
  if (classes < 1) fail("one_hot", "num_classes must be positive, or -1 if input is not empty; it is {}", classes);
  Shape shape = input.shape();
  shape.push_back(classes);
  check_shape("one_hot", shape);
  Tensor result = allocate(shape, int64, input.device());
  evaluate_into({result}, matches, {input.unsqueeze(-1), Input::coordinate(input.dim()), classes},
                {.dtype = int64, .shape = shape});
  return result;
}

Tensor bincount(const Tensor& input, const BincountOptions& options) {
  constexpr const char* op = "bincount";
  check_integers(op, input);
  check_rank(op, "input", input, 1);
  if (options.minlength < 0) fail(op, "minlength must not be negative, but is {}", options.minlength);
  Tensor weights = options.weights;
  if (weights.defined()) {
    check_shape_is(op, "weights", weights, input.shape());
    check_same_device(op, {{"input", input}, {"weights", weights}});
    if (weights.dtype() != float32) weights = weights.to(float64);
  } else {
    weights = input.new_ones({}, {.dtype = int64});
  }
  const int64_t seen = input.numel() == 0 ? 0 : count_classes(op, input, "use index_add into a tensor of fixed size");
  const Shape shape{std::max(seen, options.minlength)};
  check_shape(op, shape);
  return spread(shape, input.to(int64), along(op, input.shape(), 0), weights);
}

Tensor Tensor::nonzero() const { return reel::nonzero(*this); }

}  // namespace reel
