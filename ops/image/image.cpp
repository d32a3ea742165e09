#include "reel/ops/image/image.h"

#include <algorithm>
#include <cmath>

#include "reel/autograd/apply.h"
#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/image/image.kernel.h"
#include "reel/ops/interpolate/interpolate.h"
#include "reel/ops/pad/pad.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/checks.h"

// None of these ops has an autocast policy: they keep their input's dtype.
namespace reel::vision {
namespace {

using detail::fail;
using detail::Formula;
using detail::Input;
using detail::Value;

constexpr int64_t max_side = int64_t{1} << 30;

void check_images(std::string_view op, const Tensor& images) {
  detail::check_rank(op, "images", images, 3, 4);
  if (images.size(-1) == 0 || images.size(-2) == 0) fail(op, "images {} have no pixels", images.shape());
}

void check_range(std::string_view op, std::string_view what, int64_t value, int64_t least) {
  if (value < least || value > max_side) fail(op, "{} is {}, but must be from {} to {}", what, value, least, max_side);
}

void check_size(std::string_view op, ImageSize size) {
  check_range(op, "the height", size.height, 1);
  check_range(op, "the width", size.width, 1);
}

/// Lets `transform`, which takes a batch, take one image too.
template <class Transform>
Tensor as_batch(const Tensor& images, const Transform& transform) {
  return images.dim() == 4 ? transform(images) : transform(images.unsqueeze(0)).squeeze(0);
}

/// `value` as the bits of one element.
int64_t element_bits(Scalar value, DType dtype) {
  int64_t bits = 0;
  detail::dispatch_all(dtype, [&]<class T>() {
    const T element =
        value.dtype() == float64 ? detail::convert<T>(value.to<double>()) : detail::convert<T>(value.to<int64_t>());
    std::memcpy(&bits, &element, sizeof(T));
  });
  return bits;
}

struct Shift {
  int64_t columns;
  int64_t margin;
  int64_t direction = 1;
};

Tensor shift_images(const Tensor& images, const Tensor& places, Shift shift, ImageSize size, Scalar fill) {
  const MemoryFormat format = detail::suggested_format(detail::layout_of(images));
  const Tensor output = detail::allocate({images.size(0), images.size(1), size.height, size.width}, images.dtype(),
                                         images.device(), format);
  detail::dispatch_by_size(images.dtype(), [&]<class T>() {
    const detail::ShiftImages<T> kernel{shift.columns, shift.margin, shift.direction, format == channels_last ? 1 : 0};
    detail::launch_kernel({"random_crop", output.numel(), 12}, kernel, images, places,
                          detail::HostValue::integer(element_bits(fill, images.dtype())), output);
  });
  return autograd::record({"random_crop", {images}, {places}}, output, [shift](const autograd::Backward& backward) {
    const Shape& shape = backward.input_shape(0);
    const Shift back{shift.columns, shift.margin, -shift.direction};
    return autograd::Grads{shift_images(backward.grad(), backward.saved(0), back, {shape[2], shape[3]}, 0)};
  });
}

Tensor random_flip(std::string_view op, const Tensor& images, int64_t dim, const RandomFlipOptions& options) {
  check_images(op, images);
  if (!(options.p >= 0 && options.p <= 1)) fail(op, "p is {}, but must be from 0 to 1", options.p);
  static const Formula choose(
      "random_flip", [](Value kept, Value flipped, Value chance, Value p) { return where(chance < p, flipped, kept); });
  const Shape one_each = images.dim() == 4 ? Shape{images.size(0), 1, 1, 1} : Shape{1, 1, 1};
  const Tensor chance = rand(one_each, {.generator = options.generator, .dtype = float32, .device = images.device()});
  return detail::apply(choose, {images, images.flip(dim), Input::exact(chance), Input::exact(options.p)});
}

/// Takes (x, channel, then a mean and a factor for each channel). Those are arguments of the kernel, so nothing is
/// copied to the GPU.
Formula make_normalize(size_t channels) {
  return {"normalize", 2 + 2 * channels, [channels](const detail::Values& values) {
            Value mean = values[2];
            Value factor = values[3];
            for (size_t c = 1; c < channels; ++c) {
              mean = where(values[1] == c, values[2 + 2 * c], mean);
              factor = where(values[1] == c, values[3 + 2 * c], factor);
            }
            return detail::Values{(values[0] - mean) * factor};
          }};
}

}  // namespace

Tensor resize(const Tensor& images, ImageSize size, const ResizeOptions& options) {
  constexpr std::string_view op = "vision::resize";
  check_images(op, images);
  check_size(op, size);
  const bool filters = detail::choose(op, "interpolation", options.interpolation,
                                      {"bilinear", "bicubic", "nearest", "nearest-exact"}) < 2;
  if (options.max_size && (!size.is_one_number || *options.max_size <= size.height)) {
    fail(op, "max_size needs a size of one number that is less than it");
  }
  const int64_t height = images.size(-2);
  const int64_t width = images.size(-1);
  if (size.is_one_number) {
    int64_t shorter = size.height;
    int64_t longer = shorter * std::max(height, width) / std::min(height, width);
    if (options.max_size && longer > *options.max_size) {
      shorter = std::max<int64_t>(1, *options.max_size * shorter / longer);
      longer = *options.max_size;
    }
    size = height < width ? ImageSize(shorter, longer) : ImageSize(longer, shorter);
  }
  if (size.height == height && size.width == width) return images;
  return as_batch(images, [&](const Tensor& batch) {
    return interpolate(
        batch,
        {.size = {size.height, size.width}, .mode = options.interpolation, .antialias = options.antialias && filters});
  });
}

Tensor crop(const Tensor& images, int64_t top, int64_t left, int64_t height, int64_t width) {
  constexpr std::string_view op = "vision::crop";
  check_images(op, images);
  check_size(op, {height, width});
  check_range(op, "top", top, -max_side);
  check_range(op, "left", left, -max_side);
  Tensor window = images;
  Shape padding;
  for (const auto& [dim, start, length] : {std::tuple(-1, left, width), std::tuple(-2, top, height)}) {
    const int64_t begin = std::clamp<int64_t>(start, 0, images.size(dim));
    const int64_t inside = std::clamp<int64_t>(start + length, 0, images.size(dim)) - begin;
    const int64_t before = std::clamp<int64_t>(-start, 0, length);
    window = window.narrow(dim, begin, inside);
    padding.push_back(before);
    padding.push_back(length - before - inside);
  }
  return padding == Shape{0, 0, 0, 0} ? window : pad(window, padding);
}

Tensor center_crop(const Tensor& images, ImageSize size) {
  check_images("vision::center_crop", images);
  check_size("vision::center_crop", size);
  // As torchvision has it: half a pixel rounds to even when cropping, and goes after the image when padding.
  const auto start = [](int64_t spare) {
    return spare < 0 ? spare / 2 : static_cast<int64_t>(std::nearbyint(static_cast<double>(spare) / 2));
  };
  return crop(images, start(images.size(-2) - size.height), start(images.size(-1) - size.width), size.height,
              size.width);
}

Tensor random_crop(const Tensor& images, ImageSize size, const RandomCropOptions& options) {
  constexpr std::string_view op = "vision::random_crop";
  check_images(op, images);
  check_size(op, size);
  check_range(op, "padding", options.padding, 0);
  const int mode = detail::choose(op, "padding_mode", options.padding_mode, {"constant", "edge", "reflect"});
  const int64_t margin = options.padding;
  const int64_t rows = images.size(-2) + 2 * margin - size.height + 1;
  const int64_t columns = images.size(-1) + 2 * margin - size.width + 1;
  if (rows < 1 || columns < 1) {
    fail(op, "images {} with padding {} are smaller than the crop [{}, {}]", images.shape(), margin, size.height,
         size.width);
  }
  return as_batch(images, [&](const Tensor& batch) {
    const Tensor places =
        randint(rows * columns, {batch.size(0)}, {.generator = options.generator, .device = batch.device()});
    if (mode == 0) return shift_images(batch, places, {columns, margin}, size, options.fill);
    const Tensor padded = pad(batch, {margin, margin, margin, margin}, {.mode = mode == 1 ? "replicate" : "reflect"});
    return shift_images(padded, places, {columns, 0}, size, 0);
  });
}

Tensor random_horizontal_flip(const Tensor& images, const RandomFlipOptions& options) {
  return random_flip("vision::random_horizontal_flip", images, -1, options);
}

Tensor random_vertical_flip(const Tensor& images, const RandomFlipOptions& options) {
  return random_flip("vision::random_vertical_flip", images, -2, options);
}

Tensor normalize(const Tensor& images, const std::vector<double>& mean, const std::vector<double>& std,
                 const DTypeOptions& options) {
  constexpr std::string_view op = "vision::normalize";
  check_images(op, images);
  const bool is_bytes = images.dtype() == uint8;
  if (!is_bytes) detail::check_floating(op, "images", images);
  const DType dtype = options.dtype.value_or(is_bytes ? float32 : images.dtype());
  if (!is_floating_point(dtype)) fail(op, "dtype is {}, but must be a floating-point type", dtype);
  const int64_t channels = images.size(-3);
  for (const int64_t given : {std::ssize(mean), std::ssize(std)}) {
    if (given == 0 || (given != 1 && given != channels)) {
      fail(op, "images {} have {} channels, but there are {} means and {} deviations", images.shape(), channels,
           mean.size(), std.size());
    }
  }
  if (std::find(std.begin(), std.end(), 0.0) != std.end()) fail(op, "a standard deviation is 0");

  static const std::array formulas{make_normalize(1), make_normalize(2), make_normalize(3), make_normalize(4)};
  const double white = is_bytes ? 255 : 1;
  const auto apply_to = [&](const Tensor& part, size_t first, size_t count) {
    detail::Inputs inputs{part, Input::coordinate(part.dim() - 3)};
    for (size_t c = first; c < first + count; ++c) {
      inputs.push_back(white * mean[c % mean.size()]);
      inputs.push_back(1 / (white * std[c % std.size()]));
    }
    return detail::apply(formulas[count - 1], inputs, {.dtype = dtype});
  };
  const size_t distinct = std::max(mean.size(), std.size());
  if (distinct <= formulas.size()) return apply_to(images, 0, distinct);
  TensorList parts;
  for (const Tensor& part : images.split(std::ssize(formulas), -3)) {
    parts.push_back(apply_to(part, parts.size() * formulas.size(), static_cast<size_t>(part.size(-3))));
  }
  return cat(parts, -3);
}

Tensor make_grid(const Tensor& images, const GridOptions& options) {
  constexpr std::string_view op = "vision::make_grid";
  check_images(op, images);
  check_range(op, "nrow", options.nrow, 1);
  check_range(op, "padding", options.padding, 0);
  if (images.numel() == 0) fail(op, "images {} are empty", images.shape());
  Tensor batch = images.dim() == 4 ? images.detach() : images.detach().unsqueeze(0);
  if (options.normalize) {
    static const Formula stretch("make_grid", [](Value x, Value low, Value high) {
      return (minimum(maximum(x, low), high) - low) / maximum(high - low, 1e-5);
    });
    const detail::Evaluation how{.dtype = batch.is_floating_point() ? batch.dtype() : float32};
    const auto& range = options.value_range;
    batch = range ? detail::evaluate(stretch, {batch, range->first, range->second}, how)
                  : detail::evaluate(stretch, {batch, batch.min(), batch.max()}, how);
  }
  const int64_t count = batch.size(0);
  const int64_t columns = std::min(options.nrow, count);
  const int64_t margin = count == 1 ? 0 : options.padding;
  const int64_t height = batch.size(2);
  const int64_t width = batch.size(3);
  Tensor grid = batch.new_full(
      {batch.size(1) == 1 ? 3 : batch.size(1), detail::ceil_div(count, columns) * (height + margin) + margin,
       columns * (width + margin) + margin},
      options.pad_value);
  for (int64_t i = 0; i < count; ++i) {
    const Tensor row = grid.narrow(1, i / columns * (height + margin) + margin, height);
    detail::copy_into(row.narrow(2, i % columns * (width + margin) + margin, width), batch.select(0, i));
  }
  return grid;
}

}  // namespace reel::vision
