// Copies of permuted views: turns and shuffles.
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/composite.h"

namespace reel {
namespace {

using namespace detail;

/// A contiguous copy of `input` seen as `parts`, in that `order`, with the shape `result`.
Tensor shuffled(const Tensor& input, const Shape& parts, const Dims& order, const Shape& result) {
  const Tensor permuted = input.reshape(parts).permute(order);
  return (permuted.is_contiguous() ? permuted.clone() : permuted.contiguous()).view(result);
}

/// The sizes of [..., channels, height, width].
struct Image {
  Image(const char* op, const Tensor& input, int64_t factor) {
    if (input.dim() < 3) fail(op, "input must be [..., channels, height, width], but is {}", input.shape());
    if (factor < 1 || factor > INT32_MAX) fail(op, "the factor must be positive and below 2^31, but is {}", factor);
    batch = Shape(input.shape().begin(), input.shape().end() - 3);
    channels = input.size(-3);
    height = input.size(-2);
    width = input.size(-1);
  }

  [[nodiscard]] Shape with(std::initializer_list<int64_t> sizes) const {
    Shape shape = batch;
    shape.append(sizes.begin(), sizes.end());
    return shape;
  }

  Shape batch;
  int64_t channels;
  int64_t height;
  int64_t width;
};

}  // namespace

Tensor fliplr(const Tensor& input) {
  check_defined("fliplr", "input", input);
  if (input.dim() < 2) fail("fliplr", "input must have at least 2 dimensions, but is {}", input.shape());
  return composite("fliplr", {}, [&] { return flip(input, 1); });
}

Tensor flipud(const Tensor& input) {
  check_defined("flipud", "input", input);
  if (input.dim() == 0) fail("flipud", "input must have a dimension, but is 0-d");
  return composite("flipud", {}, [&] { return flip(input, 0); });
}

Tensor rot90(const Tensor& input, const Rot90Options& options) {
  constexpr const char* op = "rot90";
  return composite(op, {{"input", input}}, [&] {
    if (options.dims.size() != 2) fail(op, "dims must name two dimensions, but is {}", options.dims);
    const Dims dims = wrap_dims(op, options.dims, input.dim());
    const int64_t turns = options.k & 3;
    if (turns == 0) return input.clone();
    if (turns == 2) return flip(input, dims);
    return flip(input, dims[turns == 1 ? 1 : 0]).transpose(dims[0], dims[1]);
  });
}

Tensor pixel_shuffle(const Tensor& input, int64_t upscale_factor) {
  constexpr const char* op = "pixel_shuffle";
  return composite(op, {{"input", input}}, [&] {
    const int64_t r = upscale_factor;
    const Image image(op, input, r);
    if (image.channels % (r * r) != 0)
      fail(op, "the channels of input {} must be a multiple of {}", input.shape(), r * r);
    const int64_t channels = image.channels / (r * r);
    return shuffled(input, {image.batch.numel() * channels, r, r, image.height, image.width}, {0, 3, 1, 4, 2},
                    image.with({channels, image.height * r, image.width * r}));
  });
}

Tensor pixel_unshuffle(const Tensor& input, int64_t downscale_factor) {
  constexpr const char* op = "pixel_unshuffle";
  return composite(op, {{"input", input}}, [&] {
    const int64_t r = downscale_factor;
    const Image image(op, input, r);
    if (image.height % r != 0 || image.width % r != 0) {
      fail(op, "the height and width of input {} must be multiples of {}", input.shape(), r);
    }
    return shuffled(input, {image.batch.numel() * image.channels, image.height / r, r, image.width / r, r},
                    {0, 2, 4, 1, 3}, image.with({image.channels * r * r, image.height / r, image.width / r}));
  });
}

Tensor channel_shuffle(const Tensor& input, int64_t groups) {
  constexpr const char* op = "channel_shuffle";
  return composite(op, {{"input", input}}, [&] {
    if (input.dim() < 3) fail(op, "input must be [batch, channels, ...], but is {}", input.shape());
    if (groups < 1 || input.size(1) % groups != 0) {
      fail(op, "groups is {}, but must be a positive divisor of the channels of input {}", groups, input.shape());
    }
    const int64_t rest = Shape(input.shape().begin() + 2, input.shape().end()).numel();
    return shuffled(input, {input.size(0), groups, input.size(1) / groups, rest}, {0, 2, 1, 3}, input.shape());
  });
}

}  // namespace reel
