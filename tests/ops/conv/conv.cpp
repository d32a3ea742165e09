#include "reel/ops/conv/conv.h"

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/nn/conv.h"
#include "reel/ops/conv/direct.kernel.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/pad/pad.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/settings.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

OP_TABLE("conv") {
  const RowOptions cudnn{.route = "cudnn"};
  const RowOptions large{.route = "cudnn", .large = true};
  const auto plain = [](In x) { return conv2d(x[0], x[1], x[2], {.padding = 1}); };
  const auto grouped = [](In x) {
    return conv2d(x[0], x[1], {}, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2});
  };
  const auto depthwise = [](In x) { return conv2d(x[0], x[1], x[2], {.padding = 1, .groups = x[1].size(0)}); };
  const auto volume = [](In x) { return conv3d(x[0], x[1], x[2], {.stride = {1, 2, 1}, .padding = {1, 0, 0}}); };
  const auto doubling = [](In x) {
    return conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .output_padding = 1});
  };
  return {
      {"conv1d",
       [](In x) { return conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 1}); },
       {real({2, 2, 7}), real({3, 2, 3}), real({3})},
       cudnn},
      {"conv1d unbatched, same",
       [](In x) { return conv1d(x[0], x[1], {}, {.padding = "same"}); },
       {real({2, 6}), real({2, 2, 4})},
       cudnn},
      {"conv2d", plain, {real({2, 2, 4, 3}), real({3, 2, 3, 2}), real({3})}, cudnn},
      {"conv2d channels_last",
       plain,
       {real({2, 2, 4, 3}, channels_last), real({3, 2, 3, 2}, channels_last), real({3})},
       cudnn},
      {"conv2d groups", grouped, {real({1, 4, 4, 4}), real({4, 2, 2, 2})}, cudnn},
      {"conv2d depthwise", depthwise, {real({1, 3, 4, 4}, channels_last), real({3, 1, 3, 3}), real({3})}, cudnn},
      {"conv3d", volume, {real({1, 2, 2, 4, 3}), real({2, 2, 2, 2, 2}), real({2})}, cudnn},
      {"conv_transpose1d",
       [](In x) { return conv_transpose1d(x[0], x[1], x[2], {.stride = 3, .groups = 2}); },
       {real({2, 2, 4}), real({2, 2, 2}), real({4})},
       cudnn},
      {"conv_transpose1d beyond cuDNN",
       [](In x) { return conv_transpose1d(x[0], x[1], x[2], {.output_padding = 2, .dilation = 3}); },
       {real({2, 2, 4}), real({2, 3, 2}), real({3})}},
      {"conv_transpose2d", doubling, {real({1, 2, 3, 2}), real({2, 2, 3, 3}), real({2})}, cudnn},
      {"conv_transpose3d",
       [](In x) { return conv_transpose3d(x[0], x[1], {}, {.stride = {1, 2, 1}}); },
       {real({1, 2, 2, 2, 2}), real({2, 1, 2, 2, 2})},
       cudnn},
      {"conv2d large", plain, {real({4, 32, 14, 14}), real({64, 32, 3, 3}), real({64})}, large},
      {"conv2d large channels_last",
       plain,
       {real({4, 64, 14, 14}, channels_last), real({64, 64, 3, 3}, channels_last), real({64})},
       large},
      {"conv2d large, one channel",
       plain,
       {real({4, 1, 28, 28}, channels_last), real({32, 1, 3, 3}, channels_last), real({32})},
       large},
      {"conv2d large depthwise",
       depthwise,
       {real({2, 40, 14, 14}, channels_last), real({40, 1, 3, 3}), real({40})},
       large},
      {"conv3d large channels_last",
       volume,
       {real({2, 16, 4, 8, 8}, channels_last_3d), real({16, 16, 3, 3, 3}), real({16})},
       large},
      {"conv_transpose2d large",
       doubling,
       {real({2, 32, 8, 8}, channels_last), real({32, 16, 3, 3}), real({16})},
       large},
  };
}

namespace {

detail::ConvArray array_of(const Tensor& t) {
  return {{t.size(0), t.size(1), 1, t.size(2), t.size(3)}, {t.stride(0), t.stride(1), 0, t.stride(2), t.stride(3)}};
}

struct Case {
  Shape input;
  Shape weight;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
};

/// One pass by the definition, on the CPU in float64.
Tensor by_definition(const Case& c, detail::ConvPass pass, const TensorList& given) {
  TensorList tensors;
  for (const Tensor& tensor : given) tensors.push_back(tensor.detach().to("cpu", float64).clone());
  const detail::ConvProblem problem{
      {{1, c.stride, c.stride}, {0, c.padding, c.padding}, {1, c.dilation, c.dilation}, c.groups},
      array_of(tensors[0]),
      array_of(tensors[1]),
      array_of(tensors[2])};
  const detail::DirectConvolution<double> direct{tensors[0].data_ptr<double>(), tensors[1].data_ptr<double>(),
                                                 tensors[2].data_ptr<double>(), nullptr};
  for (int64_t item = 0; item < problem.result(pass).numel(); ++item) direct.compute(pass, problem, item);
  return tensors[static_cast<size_t>(pass)];
}

}  // namespace

DEVICE_TEST("conv2d and its gradients follow the definition wherever the work is cut") {
  const Case cases[] = {
      {{3, 5, 23, 19}, {35, 5, 3, 3}, 1, 1},  // tiles of rows, and a partial panel
      {{1, 2, 2, 531}, {3, 2, 1, 5}, 1, 2},   // tiles within a row
      {{70, 9, 3, 3}, {8, 9, 2, 2}},          // several images in a tile
      {{2, 64, 9, 9}, {16, 64, 1, 1}, 2},     // positions that no tap reads
      {{2, 6, 17, 18}, {4, 3, 4, 3}, 3, 4, 2, 2},
      {{2, 4, 13, 13}, {4, 4, 3, 3}, 4, 3, 2},  // phases without a tap
      {{9, 37, 12, 12}, {37, 1, 3, 3}, 1, 1, 1, 37},
      {{1, 2, 3, 3}, {2, 2, 3, 3}, 1, 500, 500},  // far too sparse for patches
  };
  for (const Case& c : cases) {
    CAPTURE(c.input);
    const Tensor input = randn(c.input);
    const Tensor weight = randn(c.weight);
    const ConvOptions options{c.stride, c.padding, c.dilation, c.groups};
    const Tensor gradient = randn(conv2d(input, weight, {}, options).shape());
    TensorList want;
    for (int pass = 0; pass < 3; ++pass)
      want.push_back(by_definition(c, detail::ConvPass(pass), {input, weight, gradient}));
    for (const MemoryFormat format : {contiguous_format, channels_last}) {
      const Tensor x = input.to(format).detach().requires_grad_();
      const Tensor w = weight.to(format).detach().requires_grad_();
      const Tensor y = conv2d(x, w, {}, options);
      const auto grads = autograd::grad({y}, {x, w}, {.grad_outputs = {gradient}});
      CHECK_CLOSE(grads[0], want[0]);
      CHECK_CLOSE(grads[1], want[1]);
      CHECK_CLOSE(y, want[2]);
    }
  }
}

DEVICE_TEST("conv2d reads a weight that is a transposed view") {
  const Tensor x = tensor({1.0, 10.0}).view({1, 2, 1, 1}).detach().requires_grad_();
  const Tensor y = conv2d(x, tensor({{1.0, 2.0}, {3.0, 4.0}}).t().unsqueeze(2).unsqueeze(3));
  y.sum().backward();
  CHECK_VALUES(y, {31, 42});
  CHECK_VALUES(x.grad(), {3, 7});
}

DEVICE_TEST("channels_last in the input or the weight carries through, and gradients take their tensor's layout") {
  for (const bool from_weight : {false, true}) {
    const Tensor x = randn({2, 4, 5, 5}).to(from_weight ? contiguous_format : channels_last).requires_grad_();
    const Tensor w = randn({8, 4, 3, 3}).to(from_weight ? channels_last : contiguous_format).requires_grad_();
    const Tensor y = conv2d(x, w);
    CHECK(y.is_contiguous(channels_last));
    CHECK_EQ(autograd::grad({y.sum()}, {w})[0].strides(), w.strides());
  }
  nn::Conv2d first(1, 8, 3);
  first.to(channels_last);
  CHECK(first(randn({2, 1, 5, 5})).is_contiguous(channels_last));
}

DEVICE_TEST("a channels_last convolution launches nothing but its three passes") {
  const Tensor x = randn({2, 8, 6, 6}).to(channels_last).requires_grad_();
  const Tensor w = randn({8, 8, 3, 3}).to(channels_last).requires_grad_();
  const Tensor gradient = randn({2, 8, 4, 4}).to(channels_last);
  const LaunchLog log;
  conv2d(x, w).backward({.gradient = gradient});
  CHECK_EQ(log.entries.size(), 3);
}

DEVICE_TEST("an empty batch gives an empty result and zero gradients") {
  const Tensor w = randn({4, 3, 3, 3}).requires_grad_();
  const Tensor b = randn({4}).requires_grad_();
  const Tensor y = conv2d(zeros({0, 3, 8, 8}), w, b);
  CHECK_EQ(y.shape(), Shape{0, 4, 6, 6});
  y.sum().backward();
  CHECK_CLOSE(w.grad(), zeros_like(w));
  CHECK_CLOSE(b.grad(), zeros_like(b));
}

DEVICE_TEST("convolutions run in the lower precision under Autocast") {
  const Tensor w = randn({4, 3, 3}).requires_grad_();
  const Autocast autocast(bfloat16);
  const Tensor y = conv1d(randn({2, 3, 8}), w, randn({4}));
  CHECK(y.dtype() == bfloat16);
  y.sum().backward();
  CHECK(w.grad().dtype() == float32);
}

TEST_CASE("the weight's gradient does not depend on the number of threads") {
  const Tensor x = randn({40, 4, 16, 16});
  const Tensor w = randn({20, 4, 3, 3}).requires_grad_();
  const int threads = get_num_threads();
  const auto gradient_with = [&](int count) {
    set_num_threads(count);
    const Tensor y = conv2d(x, w, {}, {.padding = 1});
    return autograd::grad({y}, {w}, {.grad_outputs = {y.detach()}})[0];
  };
  CHECK_CLOSE(gradient_with(1), gradient_with(3), 0);
  set_num_threads(threads);
}

DEVICE_TEST("convolutions refuse bad arguments") {
  const Tensor x = zeros({8, 3, 6, 6});
  const Tensor w = zeros({4, 3, 3, 3});
  CHECK_REFUSES(conv2d(x, zeros({16, 1, 3, 3})),
                "conv2d: input [8, 3, 6, 6] has 3 channels, but weight [16, 1, 3, 3] with groups = 1 expects 1");
  CHECK_REFUSES(conv2d(x, {}), "conv2d", "weight");
  CHECK_REFUSES(conv2d(x.to(int64), w.to(int64)), "conv2d", "int64");
  CHECK_REFUSES(conv2d(x, w.to(float64)), "conv2d", "float64");
  CHECK_REFUSES(conv2d(x, w, zeros({3})), "bias", "[4]");
  CHECK_REFUSES(conv2d(x, w, {}, {.stride = 0}), "stride", "at least 1");
  CHECK_REFUSES(conv2d(x, w, {}, {.stride = {1, 1, 1}}), "stride", "[1, 1, 1]");
  CHECK_REFUSES(conv2d(x, w, {}, {.padding = -1}), "padding");
  CHECK_REFUSES(conv2d(x, w, {}, {.padding = "full"}), "padding", "same");
  CHECK_REFUSES(conv2d(x, w, {}, {.stride = 2, .padding = "same"}), "same", "stride 1");
  CHECK_REFUSES(conv2d(x, w, {}, {.dilation = 3}), "spans 7", "only 6");
  CHECK_REFUSES(conv2d(x, w, {}, {.dilation = INT64_MAX}), "dilation", "2^31");
  CHECK_REFUSES(conv2d(x, w, {}, {.groups = 3}), "groups = 3");
  CHECK_REFUSES(conv2d(zeros({1, 3, 0, 6}), w, {}, {.padding = 2}), "empty");
  CHECK_REFUSES(conv1d(x, w), "conv1d", "input");
  CHECK_REFUSES(conv_transpose2d(x, w), "conv_transpose2d", "expects 4");
  CHECK_REFUSES(conv_transpose2d(x, zeros({3, 2, 3, 3}), {}, {.output_padding = 1}), "output_padding");
  CHECK_REFUSES(conv_transpose2d(x, zeros({3, 2, 3, 3}), {}, {.padding = 4}), "padding", "nothing");
}

DEVICE_TEST("convolution modules have PyTorch's parameters, initialisation and text") {
  const nn::Conv2d conv(8, 32, {5, 3}, {.stride = 2, .padding = 1, .groups = 2});
  CHECK_EQ(conv.weight.shape(), Shape{32, 4, 5, 3});
  const double largest = conv.weight.abs().max().item<double>() * std::sqrt(60);
  CHECK((largest > 0.99 && largest < 1.0001));
  CHECK_EQ(to_string(conv), "Conv2d(8, 32, kernel_size=(5, 3), stride=(2, 2), padding=(1, 1), groups=2)");
  CHECK_EQ(nn::Conv1d(1, 2, 3, {.bias = false}).parameters().size(), 1);
  CHECK_REFUSES(nn::Conv3d(3, 4, 1, {.groups = 2}), "Conv3d", "groups = 2");
  CHECK_REFUSES(nn::Conv2d(3, 4, 1, {.padding_mode = "mirror"}), "padding_mode", "reflect");

  const nn::ConvTranspose2d up(4, 6, 3, {.stride = 2, .groups = 2});
  const Tensor x = randn({1, 4, 3, 3});
  CHECK_EQ(up.weight.shape(), Shape{4, 3, 3, 3});
  CHECK_EQ(up(x).shape(), Shape{1, 6, 7, 7});
  CHECK_EQ(up(x, {8, 7}).shape(), Shape{1, 6, 8, 7});
  CHECK_REFUSES(up(x, {9, 7}), "output_size", "7 to 8");
}

DEVICE_TEST("padding_mode pads before the convolution") {
  const nn::Conv2d conv(2, 3, {3, 4}, {.padding = "same", .padding_mode = "circular"});
  const Tensor x = randn({1, 2, 5, 6});
  CHECK_CLOSE(conv(x), conv2d(pad(x, {1, 2, 1, 1}, {.mode = "circular"}), conv.weight, conv.bias));
}
