// Interpolation is separable. A formula gives each axis its taps and their weights, a gather fetches the pixels, and a
// second formula sums them. So derivatives of every order exist, by the input and by the grid.
#include "reel/ops/grid/grid.h"

#include "reel/ops/composite.h"
#include "reel/ops/index/selection.h"
#include "reel/ops/operands.h"
#include "reel/ops/reduce/reduction.h"

namespace reel {
namespace {

using namespace detail;

enum class Mode : uint8_t { nearest, bilinear, bicubic };
enum class Padding : uint8_t { zeros, border, reflection };

/// Brings a place into the image. `margin` is how far beyond the outer pixels' centres the mirrors stand.
Value padded(Padding padding, Value x, Value size, Value margin) {
  if (padding == Padding::zeros) return x;
  if (padding == Padding::reflection) {
    const Value span = maximum(size - 1 + 2 * margin, 1);
    const Value distance = where(x < -margin, -margin - x, x + margin);
    const Value flips = detach(floor(distance / span));
    const Value rest = distance - flips * span;
    x = where(fmod(flips, 2) == 0, rest, span - rest) - margin;
  }
  return where(x > 0, where(x < size - 1, x, size - 1), 0);
}

/// Keys's cubic kernel with a = -0.75, for tap 0 to 3 at the fraction `t`.
Value cubic_weight(Value tap, Value t) {
  const Value d = where(tap < 2, t + 1 - tap, tap - 1 - t);
  return where(tap == 1 || tap == 2, (1.25 * d - 2.25) * d * d + 1, ((-0.75 * d + 3.75) * d - 6) * d + 3);
}

/// Gives a tap's pixel along one axis, -1 if it is outside, and its weight.
Formula axis_taps(Mode mode, Padding padding) {
  return {"grid_sample", [=](Value place, Value tap, Value size, Value margin) {
            Value x = (place + 1) * ((size - 1) / 2 + margin) - margin;
            if (mode != Mode::bicubic) x = padded(padding, x, size, margin);
            const Value base = detach(mode == Mode::nearest ? round(x) : floor(x));
            const Value t = x - base;
            const Value pixel = mode == Mode::bicubic ? padded(padding, base + tap - 1, size, margin) : base + tap;
            const Value weight = mode == Mode::nearest    ? Value(1.0)
                                 : mode == Mode::bilinear ? where(tap == 0, 1 - t, t)
                                                          : cubic_weight(tap, t);
            const Value is_inside = pixel >= 0 && pixel < size;
            return Values{where(is_inside, pixel, -1), where(is_inside, weight, 0)};
          }};
}

const Formula& taps_for(Mode mode, Padding padding) {
  static const auto* const all = [] {
    auto* formulas = new std::vector<Formula>;
    for (int i = 0; i < 9; ++i) formulas->push_back(axis_taps(static_cast<Mode>(i / 3), static_cast<Padding>(i % 3)));
    return formulas;
  }();
  return (*all)[3 * static_cast<size_t>(mode) + static_cast<size_t>(padding)];
}

Tensor sample(const Tensor& input, const Tensor& grid, Mode mode, Padding padding, bool align_corners) {
  constexpr const char* op = "grid_sample";
  static const Formula nested(
      op, [](Value outer, Value pixel, Value size) { return where(outer < 0 || pixel < 0, -1, outer * size + pixel); });
  static const Formula weighted(op, [](Value x, Value a, Value b, Value c) { return sum_of(x * (a * b * c)); });
  const int64_t rank = input.dim() - 2;
  const int64_t batch = input.size(0);
  const DType dtype = promote_types(input.dtype(), grid.dtype());
  Shape result{batch, input.size(1)};
  result.append(grid.shape().begin() + 1, grid.shape().end() - 1);
  const int64_t points = Shape(result.begin() + 2, result.end()).numel();

  // The space is [batch, channels, the taps of each axis, points].
  Shape each_point(static_cast<size_t>(rank + 3), 1);
  each_point.front() = batch;
  each_point.back() = points;
  Tensor positions;
  TensorList weights(3, Tensor());
  for (int64_t axis = 0; axis < rank; ++axis) {
    Shape shape = each_point;
    shape[axis + 2] = 1 << static_cast<int>(mode);
    const int64_t size = input.size(axis + 2);
    const Tensor places = grid.select(-1, rank - 1 - axis).reshape(each_point);
    const TensorList taps =
        apply_all(taps_for(mode, padding), {places, Input::coordinate(axis + 2), size, align_corners ? 0 : 0.5},
                  {.dtype = math_dtype(dtype), .outputs = {{.dtype = int64}, {}}, .shape = shape});
    positions = axis == 0 ? taps[0] : evaluate(nested, {positions, taps[0], size});
    weights[axis] = taps[1];
  }

  Selection selection{.op = op, .shape = positions.shape(), .indexed = 2, .follows = Shape(each_point.size(), -1)};
  selection.shape[1] = input.size(1);
  selection.follows[0] = 0;
  selection.follows[1] = 1;
  selection.skipped = -1;
  const Tensor pixels = take(input.flatten(2), positions, selection);
  const Reduction reduction(op, pixels, dims_between(2, rank + 2), true);
  return apply(weighted, {pixels, weights[0], weights[1], or_number(weights[2], 1)},
               reduction.rows(math_dtype(dtype), dtype))
      .view(result);
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options) {
  constexpr const char* op = "grid_sample";
  return composite(op, {{"input", input}, {"grid", grid}}, [&] {
    const auto mode = static_cast<Mode>(choose(op, "mode", options.mode, {"nearest", "bilinear", "bicubic"}));
    const auto padding =
        static_cast<Padding>(choose(op, "padding_mode", options.padding_mode, {"zeros", "border", "reflection"}));
    check_floating(op, "input", input);
    check_floating(op, "grid", grid);
    check_rank(op, "input", input, 4, mode == Mode::bicubic ? 4 : 5);
    if (grid.dim() != input.dim() || grid.size(0) != input.size(0) || grid.size(-1) != input.dim() - 2) {
      fail(op, "grid {} must have the rank and the batch of input {}, and end in {}", grid.shape(), input.shape(),
           input.dim() - 2);
    }
    if (Shape(input.shape().begin() + 2, input.shape().end()).numel() == 0) {
      fail(op, "input {} has no pixels", input.shape());
    }
    return sample(input, grid, mode, padding, options.align_corners);
  });
}

Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options) {
  constexpr const char* op = "affine_grid";
  // Not a matrix product, whose TF32 would move the places by a fraction of a pixel.
  static const Formula formula(op, 11, [](const Values& v) {
    Value place = v[1];
    for (size_t at = 2; at < v.size(); at += 3) {
      const Value steps = v[at + 2] - 1;
      place = place + v[at] * (2 * v[at + 1] - steps) / maximum(steps + v[0], 1);
    }
    return Values{place};
  });
  check_floating(op, "theta", theta);
  if (size.size() != 4 && size.size() != 5) fail(op, "size {} must be that of a batch of images or volumes", size);
  check_shape(op, size);
  const int64_t rank = std::ssize(size) - 2;
  check_shape_is(op, "theta", theta, {size[0], rank, rank + 1});
  Shape shape{size[0]};
  shape.append(size.begin() + 2, size.end());
  shape.push_back(rank);
  Tensor matrices = theta;
  for (int64_t d = 0; d < rank; ++d) matrices = matrices.unsqueeze(1);
  const std::vector<Tensor> columns = matrices.unbind(-1);
  Inputs inputs{options.align_corners ? 0 : 1, columns.back()};
  for (int64_t axis = 0; axis < 3; ++axis) {
    const Inputs term =
        axis < rank ? Inputs{columns[axis], Input::coordinate(rank - axis), shape[rank - axis]} : Inputs{0, 0, 1};
    inputs.append(term.begin(), term.end());
  }
  return apply(formula, inputs, {.dtype = theta.dtype(), .shape = shape}).contiguous();
}

}  // namespace reel
