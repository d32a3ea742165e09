// A diffusion model that learns to predict the noise in an image.
#include <reel/reel.h>

#include <cmath>
#include <numbers>

#include "parts.h"

namespace reel::bench {
namespace {

struct ResBlock : nn::Callable<ResBlock> {
  nn::Sequential& first;
  nn::Sequential& time;
  nn::Sequential& second;
  nn::Conv2d* skip;

  ResBlock(int64_t in, int64_t out, int64_t time_width)
      : first(child("first", nn::Sequential{nn::GroupNorm(32, in), nn::SiLU(), conv_with_bias(in, out, 3)})),
        time(child("time", nn::Sequential{nn::SiLU(), nn::Linear(time_width, out)})),
        second(child("second", nn::Sequential{nn::GroupNorm(32, out), nn::SiLU(), conv_with_bias(out, out, 3)})),
        skip(in != out ? &child("skip", conv_with_bias(in, out, 1)) : nullptr) {}

  Tensor forward(const Tensor& x, const Tensor& when) {
    Tensor h = first(x);
    h = second(h + time(when)[{ellipsis, newaxis, newaxis}]);
    return h + (skip == nullptr ? x : skip->forward(x));
  }
};

/// Three levels of c, 2c and 4c channels, with attention in the lowest.
struct UNet : nn::Module {
  int64_t c;
  int64_t t = 4 * c;
  Tensor& frequencies = buffer("frequencies", exp(arange(c / 2) * (-2 * std::log(10000.0) / c)));
  nn::Sequential& time = child("time", perceptron<nn::SiLU>({c, t, t}));
  nn::Conv2d& stem = child("stem", conv_with_bias(3, c, 3));
  ResBlock& down1 = child("down1", ResBlock(c, c, t));
  nn::Conv2d& shrink1 = child("shrink1", conv_with_bias(c, c, 3, 2));
  ResBlock& down2 = child("down2", ResBlock(c, 2 * c, t));
  nn::Conv2d& shrink2 = child("shrink2", conv_with_bias(2 * c, 2 * c, 3, 2));
  ResBlock& down3 = child("down3", ResBlock(2 * c, 4 * c, t));
  nn::GroupNorm& norm = child("norm", nn::GroupNorm(32, 4 * c));
  SelfAttention& attention = child("attention", SelfAttention(4 * c, 4));
  ResBlock& middle = child("middle", ResBlock(4 * c, 4 * c, t));
  ResBlock& up3 = child("up3", ResBlock(8 * c, 4 * c, t));
  nn::Conv2d& grow2 = child("grow2", conv_with_bias(4 * c, 2 * c, 3));
  ResBlock& up2 = child("up2", ResBlock(4 * c, 2 * c, t));
  nn::Conv2d& grow1 = child("grow1", conv_with_bias(2 * c, c, 3));
  ResBlock& up1 = child("up1", ResBlock(2 * c, c, t));
  nn::Sequential& head = child("head", nn::Sequential{nn::GroupNorm(32, c), nn::SiLU(), conv_with_bias(c, 3, 3)});

  explicit UNet(int64_t channels) : c(channels) {}

  Tensor forward(const Tensor& x, const Tensor& steps) {
    const Tensor angles = steps.unsqueeze(1) * frequencies;
    const Tensor when = time(cat({angles.sin(), angles.cos()}, 1));
    const Tensor skip1 = down1(stem(x), when);
    const Tensor skip2 = down2(shrink1(skip1), when);
    const Tensor skip3 = down3(shrink2(skip2), when);
    const Tensor attended = attention(norm(skip3).flatten(2).transpose(1, 2));
    Tensor h = middle(skip3 + attended.transpose(1, 2).reshape(skip3.shape()), when);
    h = up3(cat({h, skip3}, 1), when);
    h = up2(cat({grow2(interpolate(h, {.scale_factor = 2})), skip2}, 1), when);
    h = up1(cat({grow1(interpolate(h, {.scale_factor = 2})), skip1}, 1), when);
    return head(h);
  }
};

}  // namespace

Workload unet(bool small) {
  const Shape shape = small ? Shape{2, 3, 8, 8} : Shape{64, 3, 64, 64};
  const auto model = std::make_shared<UNet>(small ? 32 : 64);
  model->to(channels_last);
  const auto loss = [model](const Batch& b) {
    const Tensor &images = b[0], &noise = b[1], &steps = b[2];
    const Tensor angle = (steps * (std::numbers::pi / 2000)).view({-1, 1, 1, 1});  // the cosine schedule
    return mse_loss(model->forward(images * angle.cos() + noise * angle.sin(), steps), noise);
  };
  const auto draw_batch = [shape] {
    return Batch{randn(shape).contiguous(channels_last), randn(shape).contiguous(channels_last),
                 randint(0, 1000, {shape[0]})};
  };
  return {.model = model, .draw_batch = draw_batch, .loss = loss, .optimizer = Rule::adamw, .autocast = true};
}

}  // namespace reel::bench
