// Forward and backward passes whose sums, masks and weights' gradients run in reel's own kernels.
#include "random.h"
#include "reel/compiler/select/select.h"

using namespace reel;
using namespace reel::testing;

namespace {

using Layers = std::function<Tensor(const Results&)>;

Results forward_and_backward(const Layers& layers, const Results& operands, const Tensor& gradient) {
  return with_gradients(layers(operands), operands, gradient);
}

/// A replay against float64. Near a ReLU's kink that would take the other side, so there `reference` is the dtype.
/// The program must have an op of the name `expected`.
void check_replay(const char* kernel, const char* expected, const Layers& layers, const Results& operands,
                  DType reference = float64) {
  Results exact;
  for (const Tensor& operand : operands) {
    operand.requires_grad_();
    exact.push_back(operand.detach().to(reference).requires_grad_());
  }
  const Tensor gradient = randn_like(layers(operands).detach());
  const Results want = forward_and_backward(layers, exact, gradient.to(reference));

  const detail::PreferredKernel preferred(kernel);
  auto step = capture([&] { return forward_and_backward(layers, operands, gradient); });
  Results got;
  for (int call = 0; call < 5; ++call) got = step();
  INFO(step.describe());
  CHECK(preferred.choices > 0);
  CHECK(step.describe().find(expected) != std::string::npos);
  for (size_t i = 0; i < want.size(); ++i) {
    INFO("result ", i);
    CHECK_CLOSE(got[i], want[i], operands[0].dtype() == bfloat16 ? 2e-2 : 5e-3);
  }
}

Tensor images(const Shape& shape, DType dtype, int64_t depth = 1) {
  return scaled_noise(shape, dtype, depth).contiguous(channels_last);
}

Tensor normalized(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return batch_norm(x, {}, {}, weight, bias, {.training = true});
}

Tensor gains(int64_t count, DType dtype) { return (rand({count}) + 0.5).to(dtype); }

}  // namespace

GPU_TEST("random programs: batch norm's sums ride on convolutions") {
  for (unsigned seed = 0; gpu::properties().major == 9 && seed < 8; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t narrow = 8 * random.between(2, 20);
    const int64_t wide = 8 * random.between(8, 40);
    const int64_t taps = random.between(1, 3);
    const Shape shape{(int64_t{1} << 22) / (wide * 100) + 1, narrow, random.between(19, 23), random.between(19, 23)};
    INFO("seed ", seed, ": ", fmt::format("{}", shape), " -> ", wide);
    const DType dtype = seed % 4 < 2 ? bfloat16 : float16;
    const bool has_relu = seed % 2 == 1;
    const auto layers = [&](const Results& x) {
      Tensor h = normalized(conv2d(x[0], x[1], {}, {.stride = 1 + seed / 4, .padding = taps / 2}), x[2], x[3]);
      h = has_relu ? h.relu() : silu(h);
      const Tensor sum = normalized(conv2d(h, x[4]), x[5], x[6]) + h;
      return conv2d(has_relu ? sum.relu() : sum, x[7]);
    };
    check_replay("tiles", "conv_backward_data + sums", layers,
                 {images(shape, dtype), images({wide, narrow, taps, taps}, dtype, narrow * taps * taps),
                  gains(wide, dtype), scaled_noise({wide}, dtype), images({wide, wide, 1, 1}, dtype, wide),
                  gains(wide, dtype), scaled_noise({wide}, dtype), images({narrow, wide, 1, 1}, dtype, wide)},
                 has_relu ? dtype : float64);
  }
}

DEVICE_TEST("random programs: batch norm's sums ride on a pool's gradient") {
  for (unsigned seed = 0; REEL_WITH_CUDA && seed < (default_device().is_cuda() ? 12U : 2U); ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t channels = 8 * random.between(1, seed % 4 < 2 ? 12 : 80);
    const int64_t size = random.between(2, 3);
    const int64_t stride = seed % 4 == 0 || seed > 7 ? 2 : random.between(1, 3);
    const Shape shape{(1 << 20) / (channels * 169) + 1, channels, random.between(13, 20), random.between(13, 20)};
    INFO("seed ", seed, ": ", fmt::format("{} {} {}", shape, size, stride));
    const DType dtype = default_device().is_cuda() ? std::array{bfloat16, float16, float32}[seed % 3] : float32;
    const auto layers = [&](const Results& x) {
      const Tensor h = normalized(x[0], x[1], x[2]).relu();
      return seed % 2 == 0 ? max_pool2d(h, size, {.stride = stride, .padding = size / 2})
                           : avg_pool2d(h, size, {.stride = stride, .padding = size / 2});
    };
    const Results operands{images(shape, dtype).requires_grad_(), gains(channels, dtype).requires_grad_(),
                           scaled_noise({channels}, dtype).requires_grad_()};
    if (default_device().is_cuda()) {
      check_replay("windows with sums", "pool_backward + sums", layers, operands, dtype);
    } else {
      const Tensor gradient = randn_like(layers(operands).detach());
      CHECK(count_builds("windows with sums",
                         program_for_gpu([&] { return forward_and_backward(layers, operands, gradient); })) == 1);
    }
  }
}

GPU_TEST("batch norm after a convolution keeps channels that are nearly constant") {
  const Tensor x = (images({64, 64, 32, 32}, float32) + 100).to(bfloat16);
  const Tensor weight = eye(64).view({64, 64, 1, 1}).to(bfloat16).contiguous(channels_last);
  const Tensor mean = zeros({64});
  const Tensor variance = ones({64});
  const detail::PreferredKernel preferred("tiles");
  auto step =
      capture([&] { return batch_norm(conv2d(x, weight), mean, variance, {}, {}, {.training = true, .momentum = 1}); });
  Tensor got;
  for (int call = 0; call < 4; ++call) got = step();
  CHECK_CLOSE(got, normalized(x.to(float64), {}, {}), 1e-2);
  CHECK_CLOSE(mean, x.to(float64).mean({0, 2, 3}), 1e-6);
  CHECK_CLOSE(variance, x.to(float64).var({0, 2, 3}), 1e-2);
}

GPU_TEST("random programs: depthwise convolutions take stores") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t channels = 4 * random.between(1, seed % 2 == 0 ? 20 : 130);
    const Shape taps{random.between(1, 5), random.between(2, 5)};
    const Shape stride{random.between(1, 2), random.between(1, 2)};
    const Shape padding{random.between(0, 2), random.between(0, 2)};
    const Shape shape{(1 << 20) / (channels * 169) + 1, channels, random.between(13, 30), random.between(13, 30)};
    INFO("seed ", seed, ": ", fmt::format("{} {} {} {}", shape, taps, stride, padding));
    const DType dtype = std::array{bfloat16, float16, float32}[seed % 3];
    const auto layers = [&](const Results& x) {
      const Tensor h = conv2d(silu(normalized(x[0], x[1], x[2])), x[3], seed % 4 < 2 ? x[2] : Tensor(),
                              {.stride = stride, .padding = padding, .groups = channels});
      return seed % 4 < 2 ? gelu(h) : h + normalized(h, {}, {});
    };
    check_replay("depthwise", "conv_backward_data + sums", layers,
                 {images(shape, dtype), gains(channels, dtype), scaled_noise({channels}, dtype),
                  images({channels, 1, taps[0], taps[1]}, dtype, taps.numel())});
  }
}

GPU_TEST("random programs: depthwise convolutions of sequences") {
  for (unsigned seed = 0; seed < 6; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t channels = random.between(3, 300);
    const int64_t length = random.between(200, 900);
    const int64_t taps = random.between(2, 40);
    INFO("seed ", seed, ": ", channels, " x ", length, " with ", taps, " taps");
    const DType dtype = std::array{bfloat16, float32, float16}[seed % 3];
    const auto layers = [&](const Results& x) {
      return conv1d(x[0], x[1], x[2], {.padding = seed * taps / 5, .dilation = 1 + seed % 2, .groups = channels}) / 8;
    };
    check_replay("depthwise 1d", "conv_backward_filter", layers,
                 {scaled_noise({(1 << 20) / (channels * length) + 1, channels, length}, dtype),
                  scaled_noise({channels, 1, taps}, dtype, taps), scaled_noise({channels}, dtype)});
  }
}

GPU_TEST("random programs: narrow layers on many rows sum for their biases, and split their weights' gradients") {
  gpu::allow_tf32(true);
  for (unsigned seed = 0; gpu::properties().major == 9 && seed < 8; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t in = 8 * random.between(1, 30) - (seed % 4 == 1 ? 3 : 0);
    const int64_t hidden = 8 * random.between(3, 40) + (seed == 5 ? 128 : 0);  // too wide for a chain
    const int64_t out = 8 * random.between(1, 30) - (seed % 4 == 1 ? 4 : 0);
    const int64_t rows = random.between(45'000, 60'000);
    INFO("seed ", seed, ": ", rows, " x ", in, " -> ", hidden, " -> ", out);
    const DType dtype = std::array{bfloat16, float16, float32, float32}[seed % 4];
    const bool has_relu = seed >= 4;
    const auto layers = [&](const Results& x) {
      const Tensor h = linear(x[0], x[1], x[2]);
      return linear(has_relu ? h.relu() : h.tanh(), x[3]) / 16;
    };
    check_replay(dtype != float32 && !has_relu ? "split tiles" : "tiles", "_backward + sums", layers,
                 {scaled_noise({rows, in}, dtype), scaled_noise({hidden, in}, dtype, in), scaled_noise({hidden}, dtype),
                  scaled_noise({out, hidden}, dtype, hidden)},
                 has_relu ? dtype : float64);
  }
}

GPU_TEST("random programs: small perceptrons take stores, and sum for their biases") {
  gpu::allow_tf32(true);
  for (unsigned seed = 0; gpu::properties().major >= 8 && seed < 9; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t unit = seed % 2 == 0 ? 4 : 1;
    const int64_t rows = unit * random.between(40 / unit, 200 / unit);
    const int64_t in = unit * random.between(100 / unit, 1100 / unit);
    const int64_t hidden = unit * random.between(60 / unit, 300 / unit);
    const int64_t out = random.between(3, 70);
    INFO("seed ", seed, ": ", rows, " x ", in, " -> ", hidden, " -> ", out);
    const DType dtype = std::array{float32, bfloat16, float16}[seed % 3];
    const auto layers = [](const Results& x) { return linear(linear(x[0], x[1], x[2]).tanh(), x[3]); };
    check_replay("small", "gemm + tanh", layers,
                 {scaled_noise({rows, in}, dtype), scaled_noise({hidden, in}, dtype, in), scaled_noise({hidden}, dtype),
                  scaled_noise({out, hidden}, dtype, hidden)});
  }
}

GPU_TEST("random programs: rows are taken into stores, and added through lists") {
  for (unsigned seed = 0; seed < 8; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t width = 8 * random.between(4, 40);
    const int64_t nodes = random.between(4096, 5000);
    const int64_t edges = nodes * random.between(7, seed % 2 == 0 ? 12 : 40) + random.between(0, 99);
    INFO("seed ", seed, ": ", nodes, " x ", width, ", ", edges);
    const DType dtype = seed % 4 == 3 ? bfloat16 : float32;
    // Some nodes get more than their lists hold, and some nothing.
    const Tensor senders = (rand({edges}).pow(4) * (nodes - 9)).to(seed % 3 == 0 ? int32 : int64);
    const Tensor receivers = randint(0, nodes, {edges});
    const auto layers = [&](const Results& x) {
      const Tensor messages = cat({x[0].index_select(0, senders), embedding(receivers, x[0]).tanh()}, 1) + x[1];
      return zeros({nodes, 2 * width}, {.dtype = messages.dtype()}).index_add_(0, receivers, messages);
    };
    check_replay("lists", "index_select + copy", layers,
                 {scaled_noise({nodes, width}, dtype), scaled_noise({2 * width}, dtype)});
  }
}

GPU_TEST("random programs: a norm's gradient also sums for its parameters") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t width =
        seed == 0 ? 24 : random.between(seed < 8 ? 16 : 2, seed < 8 ? 330 : 16) * (seed % 2 == 0 ? 8 : 3);
    const Shape shape{random.between(3, 5), random.between(700, 900), width};
    INFO("seed ", seed, ": ", fmt::format("{}", shape));
    const DType dtype = seed % 4 < 2 ? float32 : bfloat16;
    const auto layers = [&](const Results& x) {
      return seed < 4 ? layer_norm(x[0] + x[2], {width}, x[1], x[3])
                      : rms_norm(x[0] + x[2], {width}, x[1], {.eps = 1e-5}) + x[3];
    };
    check_replay(
        "generated", "sums", layers,
        {scaled_noise(shape, dtype), gains(width, dtype), scaled_noise({width}, dtype), scaled_noise({width}, dtype)});
  }
}

GPU_TEST("random programs: norms between transpositions, of any size") {
  for (unsigned seed = 0; seed < 6; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t width = 8 * random.between(6, 70) - seed % 2;
    const int64_t length = seed == 0 ? 64 : random.between(30, 260);
    const Shape shape{(1 << 20) / (width * length) + 1, width, length};
    INFO("seed ", seed, ": ", fmt::format("{}", shape));
    const DType dtype = std::array{bfloat16, float32, float16}[seed % 3];
    const auto layers = [&](const Results& x) {
      const Tensor normed = layer_norm(gelu(x[0]).transpose(1, 2) + x[1], {width}, x[2], x[3]);
      return normed.transpose(1, 2).contiguous();
    };
    check_replay(seed == 0 ? "generated" : "transpose", "layer_norm", layers,
                 {scaled_noise(shape, dtype), scaled_noise({shape[0], length, width}, dtype), gains(width, dtype),
                  scaled_noise({width}, dtype)});
  }
}

GPU_TEST("random programs: first layers run folded on tiles") {
  gpu::allow_tf32(true);
  for (unsigned seed = 0; gpu::properties().major == 9 && seed < 8; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t channels = random.between(2, 3);
    const int64_t filters = 8 * random.between(3, 12);
    const Shape taps{random.between(2, 9), random.between(2, 9)};
    const Shape stride{random.between(1, 3), random.between(1, 4)};
    const Shape shape{(1 << 22) * stride.numel() / (filters * 1600) + 1, channels, random.between(51, 70),
                      random.between(51, 70)};
    INFO("seed ", seed, ": ", fmt::format("{} {} {} {}", shape, filters, taps, stride));
    const DType dtype = seed % 4 == 3 ? float32 : bfloat16;
    const auto layers = [&](const Results& x) {
      const Tensor h = conv2d(x[0], x[1], {}, {.stride = stride, .padding = seed % 3});
      return dtype == float32 ? h.tanh() * x[2].view({-1, 1, 1}) + x[3].view({-1, 1, 1})
                              : silu(normalized(h, x[2], x[3]));
    };
    check_replay("folded tiles", dtype == float32 ? "conv_forward" : "conv_forward + sums", layers,
                 {images(shape, dtype), images({filters, channels, taps[0], taps[1]}, dtype, channels * taps.numel()),
                  gains(filters, dtype), scaled_noise({filters}, dtype)});
  }
}
