#include "reel/ops/interpolate/interpolate.h"

#include <algorithm>
#include <cmath>

#include "reel/autograd/autocast.h"
#include "reel/autograd/complex.h"
#include "reel/autograd/record.h"
#include "reel/backend/portable/launch.h"
#include "reel/ops/interpolate/resample.kernel.h"
#include "reel/ops/pool/pool.h"
#include "reel/ops/window/remap.h"
#include "reel/ops/window/window.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

using namespace detail;

constexpr const char* op = "interpolate";
enum class Mode : uint8_t { nearest, nearest_exact, area, linear, bilinear, bicubic, trilinear };

/// The filter of one of the input's dimensions.
struct Stage {
  size_t dim;
  Filter filter;
};
using Stages = SmallVector<Stage, 3>;

/// No row of the filter's band, or of its transpose's, is longer.
int64_t band_width(const Filter& filter, bool transposed) {
  const double inputs = 2 * std::ceil(filter.reach()) + 1;
  const double width = transposed ? (inputs + 2) / filter.scale + 2 : inputs;
  return static_cast<int64_t>(std::min(width, static_cast<double>(transposed ? filter.outputs : filter.inputs)));
}

/// `source` is packed in `format`. It or `dtype` is the type of the arithmetic.
Tensor filter_along(const Tensor& source, const Stage& stage, bool transposed, DType dtype, MemoryFormat format) {
  const int64_t rows = transposed ? stage.filter.inputs : stage.filter.outputs;
  const int64_t width = band_width(stage.filter, transposed);
  const Tensor spans = allocate({rows, 2}, int64, source.device());
  const Tensor weights = allocate({rows, width}, math_dtype(dtype), source.device());
  dispatch_full_precision(weights.dtype(), [&]<class T>() {
    launch_kernel({"interpolate_weights", rows, 64 * width}, TabulateFilter<T>{stage.filter, transposed}, spans,
                  weights);
  });

  Shape shape = source.shape();
  shape[stage.dim] = rows;
  Tensor target = allocate(shape, dtype, source.device(), format);
  const auto apply = [&]<class From, class To>() {
    launch_kernel({op, target.numel(), 8 + width},
                  ApplyFilter<From, To>{source.shape()[stage.dim], target.strides()[stage.dim]}, source, spans, weights,
                  target);
  };
  if (is_half(dtype)) {
    dtype == float16 ? apply.operator()<float, Float16>() : apply.operator()<float, BFloat16>();
  } else {
    dispatch_floating(source.dtype(), [&]<class T>() { apply.operator()<T, Math<T>>(); });
  }
  return target;
}

// Half types stay in float32 between the stages.
Tensor resample(const Tensor& input, const Stages& stages, bool transposed, MemoryFormat format) {
  const DType dtype = input.dtype();
  Tensor result = packed_as(input, stages.size() == 1 ? math_dtype(dtype) : dtype, format);
  for (size_t i = 0; i < stages.size(); ++i) {
    const Stage& stage = stages[transposed ? stages.size() - 1 - i : i];
    result = filter_along(result, stage, transposed, i + 1 == stages.size() ? dtype : math_dtype(dtype), format);
  }
  return autograd::record({.name = op, .inputs = {input}}, std::move(result),
                          [stages, transposed, format](const autograd::Backward& backward) -> autograd::Grads {
                            return {resample(backward.grad(), stages, !transposed, format)};
                          });
}

/// The output's size, and the inputs per output along each dimension.
struct Resizing {
  Triple from{};
  Triple to{1, 1, 1};
  std::array<double, 3> scale{1, 1, 1};
};

Resizing plan_resizing(const Tensor& input, int64_t rank, const InterpolateOptions& options) {
  const ScaleFactors& factors = options.scale_factor;
  if (options.size.empty() == factors.empty()) fail(op, "give either size or scale_factor, and not both");
  if (options.recompute_scale_factor && factors.empty())
    fail(op, "recompute_scale_factor needs scale_factor, not size");
  if (factors.size() > 1 && factors.size() != static_cast<size_t>(rank)) {
    fail(op, "scale_factor has {} numbers, but input {} has {} spatial dimensions", factors.size(), input.shape(),
         rank);
  }
  Resizing resizing{spatial_size(input.shape(), rank)};
  if (factors.empty()) resizing.to = per_dimension(op, "size", options.size, rank, 1, 1);
  for (auto d = static_cast<size_t>(3 - rank); d < 3; ++d) {
    const auto from = static_cast<double>(resizing.from[d]);
    if (!factors.empty()) {
      const double factor = factors[factors.size() == 1 ? 0 : d + factors.size() - 3];
      const double size = std::floor(from * factor);
      if (!(size >= 1 && size <= INT32_MAX)) {
        fail(op, "scale_factor {} gives input {} a size of {}, which must be from 1 to 2^31", factor, input.shape(),
             size);
      }
      resizing.to[d] = static_cast<int64_t>(size);
      resizing.scale[d] = 1 / factor;
    }
    if (factors.empty() || options.recompute_scale_factor)
      resizing.scale[d] = from / static_cast<double>(resizing.to[d]);
  }
  check_shape(op, with_spatial_size(input.shape(), rank, resizing.to));
  return resizing;
}

Tensor nearest(const Tensor& input, int64_t rank, const Resizing& resizing, bool exact) {
  std::array<AxisMap, 3> axes{};
  for (size_t d = 0; d < 3; ++d) {
    double scale = resizing.scale[d];
    // PyTorch's "nearest" disregards the scale factor when the size stays or doubles.
    if (!exact && resizing.to[d] == resizing.from[d]) scale = 1;
    if (!exact && resizing.to[d] == 2 * resizing.from[d]) scale = 0.5;
    axes[d] = {exact ? AxisMap::Kind::nearest_exact : AxisMap::Kind::nearest, resizing.from[d], resizing.to[d], 0,
               scale};
  }
  return remap(op, input, rank, axes);
}

Tensor filtered(const Tensor& input, int64_t rank, const Resizing& resizing, bool cubic,
                const InterpolateOptions& options) {
  const bool align_corners = options.align_corners.value_or(false);
  Stages stages;
  for (size_t d = 3; d-- > static_cast<size_t>(3 - rank);) {
    const int64_t from = resizing.from[d];
    const int64_t to = resizing.to[d];
    double scale = resizing.scale[d];
    if (align_corners) scale = to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0;
    // As in PyTorch, only plain cubic resizing heeds a scale factor that leaves the size as it is.
    if (from == to && (scale == 1 || !cubic || options.antialias)) continue;
    stages.push_back(
        {d + input.shape().size() - 3, {from, to, scale, cubic ? 2 : 1, align_corners, options.antialias}});
  }
  return stages.empty() ? input.clone() : resample(input, stages, false, window_format(input, rank));
}

Tensor averaged(const Tensor& input, int64_t rank, const Resizing& resizing) {
  const Shape size(resizing.to.end() - rank, resizing.to.end());
  return (rank == 1 ? adaptive_avg_pool1d : (rank == 2 ? adaptive_avg_pool2d : adaptive_avg_pool3d))(input, size);
}

/// The nearest values that the integer `dtype` holds.
Tensor rounded_to(const Tensor& values, DType dtype) {
  const double half_range = std::ldexp(1, static_cast<int>(8 * element_size(dtype) - 1));
  const double lowest = dtype == uint8 ? 0 : -half_range;
  const double highest = std::floor(std::nextafter(lowest + 2 * half_range, 0));
  return values.round().clamp(lowest, highest).to(dtype);
}

}  // namespace

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  check_rank(op, "input", input, 3, 5);
  if (input.is_complex()) return by_parts(input, [&](const Tensor& part) { return interpolate(part, options); });
  const int64_t rank = input.dim() - 2;
  const auto mode = static_cast<Mode>(choose(
      op, "mode", options.mode, {"nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic", "trilinear"}));
  const int64_t mode_rank = mode == Mode::linear ? 1 : (mode == Mode::trilinear ? 3 : 2);
  if (mode >= Mode::linear && rank != mode_rank) {
    fail(op, "mode \"{}\" needs {} spatial dimensions after the batch and channels, but input is {}", options.mode,
         mode_rank, input.shape());
  }
  if (mode < Mode::linear && options.align_corners) fail(op, "mode \"{}\" does not take align_corners", options.mode);
  if (options.antialias && mode != Mode::bilinear && mode != Mode::bicubic) {
    fail(op, "antialias needs mode \"bilinear\" or \"bicubic\", not \"{}\"", options.mode);
  }
  if (std::find(input.shape().begin() + 1, input.shape().end(), 0) != input.shape().end()) {
    fail(op, "input {} is empty; only its batch dimension may be", input.shape());
  }
  const Resizing resizing = plan_resizing(input, rank, options);
  if (mode < Mode::area) return nearest(autocast(Precision::full, input), rank, resizing, mode == Mode::nearest_exact);

  const DType dtype = input.dtype();
  if (dtype == bool_) fail(op, "mode \"{}\" cannot mix bool values; use \"nearest\", or convert them", options.mode);
  const Tensor real = is_floating_point(dtype) ? input : input.to(element_size(dtype) <= 2 ? float32 : float64);
  const Tensor result = mode == Mode::area
                            ? averaged(real, rank, resizing)
                            : filtered(autocast(Precision::full, real), rank, resizing, mode == Mode::bicubic, options);
  return is_floating_point(dtype) ? result : rounded_to(result, dtype);
}

}  // namespace reel
