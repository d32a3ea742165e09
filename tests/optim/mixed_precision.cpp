#include "optim/helpers.h"
#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/autograd/grad_mode.h"
#include "reel/nn/activation.h"
#include "reel/nn/clip.h"
#include "reel/nn/containers.h"
#include "reel/nn/conv.h"
#include "reel/nn/dropout.h"
#include "reel/nn/linear.h"
#include "reel/nn/norm.h"
#include "reel/nn/pool.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/attention/attention.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/reduce/reduce.h"
#include "reel/ops/rnn/rnn.h"
#include "reel/optim/grad_scaler.h"
#include "reel/optim/optimizers.h"

namespace reel::testing {
namespace {

#define CHECK_DTYPE(want, ...) \
  CHECK_EQ(#__VA_ARGS__ " is " + to_string((__VA_ARGS__).dtype()), #__VA_ARGS__ " is " + to_string(want))

DEVICE_TEST("ops follow PyTorch's autocast lists") {
  const Tensor f = rand({8, 8}) + 0.5;
  const Tensor h = f.to(bfloat16);
  const Tensor image = f.view({1, 4, 4, 4});
  const Tensor half_image = image.to(bfloat16);
  const Tensor labels = arange(8);
  const Autocast autocast(bfloat16);

  CHECK_DTYPE(bfloat16, matmul(f, h));
  CHECK_DTYPE(bfloat16, mm(f, f));
  CHECK_DTYPE(bfloat16, mv(f, f[0]));
  CHECK_DTYPE(bfloat16, bmm(image[0], image[0]));
  CHECK_DTYPE(bfloat16, addmm(f, f, f));
  CHECK_DTYPE(bfloat16, baddbmm(image[0], image[0], image[0]));
  CHECK_DTYPE(bfloat16, linear(f, f, f[0]));
  CHECK_DTYPE(bfloat16, einsum("ij,jk->ik", {f, f}));
  CHECK_DTYPE(bfloat16, conv2d(image, image));
  CHECK_DTYPE(bfloat16, conv_transpose2d(image, image.transpose(0, 1)));
  CHECK_DTYPE(bfloat16, prelu(f, f[0]));
  CHECK_DTYPE(bfloat16, scaled_dot_product_attention(image, image, image));

  CHECK_DTYPE(float32, exp(h));
  CHECK_DTYPE(float32, expm1(h));
  CHECK_DTYPE(float32, log(h));
  CHECK_DTYPE(float32, log1p(h));
  CHECK_DTYPE(float32, log2(h));
  CHECK_DTYPE(float32, pow(h, 3));
  CHECK_DTYPE(float32, reciprocal(h));
  CHECK_DTYPE(float32, rsqrt(h));
  CHECK_DTYPE(float32, tan(h));
  CHECK_DTYPE(float32, acos(h));
  CHECK_DTYPE(float32, sinh(h));
  CHECK_DTYPE(float32, softplus(h));
  CHECK_DTYPE(float32, h.sum());
  CHECK_DTYPE(float32, h.prod());
  CHECK_DTYPE(float32, h.cumsum(0));
  CHECK_DTYPE(float32, h.cumprod(0));
  CHECK_DTYPE(float32, h.logsumexp(0));
  CHECK_DTYPE(float32, h.softmax(1));
  CHECK_DTYPE(float32, h.log_softmax(1));
  CHECK_DTYPE(float32, vector_norm(h));
  CHECK_DTYPE(float32, cosine_similarity(h, h));
  CHECK_DTYPE(float32, layer_norm(h, {8}, f[0], f[1]));
  CHECK_DTYPE(float32, group_norm(half_image, 2));
  CHECK_DTYPE(float32, cross_entropy(h, labels));
  CHECK_DTYPE(float32, nll_loss(h, labels));
  CHECK_DTYPE(float32, mse_loss(h, f));
  CHECK_DTYPE(float32, l1_loss(h, h));
  CHECK_DTYPE(float32, smooth_l1_loss(h, h));
  CHECK_DTYPE(float32, kl_div(h, h));
  CHECK_DTYPE(float32, binary_cross_entropy_with_logits(h, h));

  // The others keep or promote their inputs' dtypes.
  CHECK_DTYPE(bfloat16, relu(h));
  CHECK_DTYPE(bfloat16, gelu(h));
  CHECK_DTYPE(bfloat16, tanh(h));
  CHECK_DTYPE(bfloat16, h.mean());
  CHECK_DTYPE(bfloat16, h * 2 + h);
  CHECK_DTYPE(bfloat16, max_pool2d(half_image, 2));
  CHECK_DTYPE(bfloat16, batch_norm(h, {}, {}, f[0], f[1], {.training = true}));
  CHECK_DTYPE(bfloat16, h.clone().exp_());
  CHECK_DTYPE(float16, h.sum({.dtype = float16}));
  CHECK_DTYPE(float32, relu(f));
  CHECK_DTYPE(float32, h + f);
  CHECK_DTYPE(float32, cat({h, f}));
  CHECK_DTYPE(float32, addcmul(h, h, f));
  CHECK_DTYPE(float32, dot(h[0], f[0]));
  CHECK_DTYPE(float64, mm(f.to(float64), f.to(float64)));
}

nn::Sequential small_cnn(int64_t channels) {
  return {nn::Conv2d(channels, 8, 3, {.padding = 1}),
          nn::BatchNorm2d(8),
          nn::ReLU(),
          nn::MaxPool2d(2),
          nn::Conv2d(8, 16, 3, {.padding = 1, .bias = false}),
          [](const Tensor& x) { return x + relu(x); },
          nn::Dropout({.p = 0.1}),
          nn::AvgPool2d(2),
          nn::Conv2d(16, 8, 1),
          nn::AdaptiveAvgPool2d(1),
          nn::Flatten(),
          nn::Linear(8, 4)};
}

DEVICE_TEST("a CNN trains under Autocast, with a GradScaler for float16") {
  for (const DType dtype : {bfloat16, float16}) {
    INFO(to_string(dtype));
    nn::Sequential model = small_cnn(4);
    const Tensor labels = arange(16) % 4;
    const Tensor images = randn({16, 4, 8, 8}) + eye(4).index_select(0, labels).view({16, 4, 1, 1});
    optim::AdamW optimizer(model.parameters(), {.lr = 0.02});
    GradScaler scaler({.init_scale = 0x1p24, .enabled = dtype == float16});  // the first steps must overflow
    Tensor loss;
    for (int step = 0; step < 50; ++step) {
      optimizer.zero_grad();
      {
        const Autocast autocast(dtype);
        const Tensor scores = model(images);
        REQUIRE(scores.dtype() == dtype);
        loss = cross_entropy(scores, labels);
      }
      scaler.scale(loss).backward();
      scaler.unscale_(optimizer);
      nn::clip_grad_norm_(model.parameters(), 1);
      scaler.step(optimizer);
      scaler.update();
    }
    CHECK(loss.item<double>() < 0.05);
    CHECK(scaler.get_scale() < 0x1p24);
    for (const Tensor& parameter : model.parameters()) CHECK(parameter.grad().dtype() == float32);
  }
}

DEVICE_TEST("one Autocast around a whole loop sees every step's weights, and keeps their history") {
  nn::Linear layer(8, 1, {.bias = false});
  layer.weight.detach().zero_();
  optim::SGD optimizer(layer.parameters(), {.lr = 1});
  const Autocast autocast(bfloat16);
  for (int step = 0; step < 3; ++step) {
    {
      const NoGrad no_grad;
      CHECK_VALUES(layer(ones({1, 8})), {-8.0 * step});
    }
    optimizer.zero_grad();
    layer(ones({1, 8})).sum().backward();
    optimizer.step();
  }
}

/// The sum of 1,000 results of `use`.
Tensor used_often(const std::function<Tensor()>& use) {
  Tensor total = zeros({});
  for (int i = 0; i < 1000; ++i) total = total + use().sum();
  return total;
}

DEVICE_TEST("a weight that is used many times under Autocast has its gradient summed in float32") {
  const Tensor x = ones({1, 1, 1});
  const std::pair<std::string, std::function<Tensor(const Tensor&)>> uses[] = {
      {"conv1d", [&](const Tensor& w) { return conv1d(x, w); }},
      {"a bias", [&](const Tensor& w) { return conv1d(x, x, w.view({1})); }},
      {"matmul", [&](const Tensor& w) { return matmul(w, x); }},
      {"einsum", [&](const Tensor& w) { return einsum("abc,abc->a", {w, x}); }},
      {"a cell", [&](const Tensor& w) { return rnn_relu_cell(x[0], x[0], w[0], x[0]); }}};
  for (const auto& use : uses) {
    for (const bool create_graph : {false, true}) {
      INFO(use.first, ", create_graph ", create_graph);
      const Tensor weight = ones({1, 1, 1}, {.requires_grad = true});
      const Autocast autocast(bfloat16);
      const Tensor total = used_often([&] { return use.second(weight); });
      CHECK_VALUES(autograd::grad({total}, {weight}, {.create_graph = create_graph})[0], {1000}, 0);
    }
  }
}

DEVICE_TEST("so has a half tensor with many uses, whose hooks still see its own dtype") {
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor weight = ones({16}, {.dtype = dtype, .requires_grad = true});
    for (const Tensor& half : {weight.to(bfloat16), weight.to(bfloat16).relu()}) {
      const Tensor total = used_often([&] { return half; });
      const TensorList grads = autograd::grad({total}, {weight, half}, {.retain_graph = true});
      CHECK_CLOSE(grads[0], full({16}, 1000), 0);
      CHECK(grads[1].dtype() == bfloat16);
      DType seen = float64;
      HookHandle hook = half.register_hook([&](const Tensor& grad) { return seen = grad.dtype(), Tensor(); });
      CHECK_CLOSE(autograd::grad({total}, {weight})[0], full({16}, 1000), 0);
      CHECK(seen == bfloat16);
      hook.remove();
    }
  }
  const Tensor table = ones({16}, {.requires_grad = true});
  const Tensor cast = table.to(bfloat16);
  used_often([&] { return cast[3]; }).backward();
  CHECK_VALUES(table.grad()[3], {1000}, 0);
}

DEVICE_TEST("summing in float32 takes no launch of its own") {
  const auto launches = [](int uses) {
    const Tensor weight = ones({4}, {.requires_grad = true});
    const Tensor cast = weight.to(bfloat16);
    const TensorList outputs(uses, cast);
    const TensorList grads(uses, ones_like(cast));
    const LaunchLog log;
    autograd::backward(outputs, {.grad_outputs = grads});
    return log.entries.size();
  };
  CHECK_EQ(launches(1), 1);  // the conversion
  CHECK_EQ(launches(6), 5);  // the additions
}

/// Notes each launch that is given a batch of images, or a kernel, whose channels are not innermost.
struct LayoutLog : detail::Observer {
  std::string offenders;

  void on_launch(const detail::Launch& launch) override {
    for (const detail::Operand& operand : launch.operands) {
      if (!operand.defined() || operand.shape().size() != 4) continue;
      const Shape& shape = operand.shape();
      const Strides& strides = operand.strides();
      if (shape[1] > 1 && shape[3] > 1 && strides[3] != 0 && strides[1] > strides[3]) {
        offenders += fmt::format("{} {} {}; ", launch.primitive.name(), shape, strides);
      }
    }
    proceed(launch);
  }
};

DEVICE_TEST("channels_last carries through a whole CNN, forward, backward and step") {
  for (const int64_t channels : {1, 3, 8}) {
    for (const bool mixed : {false, true}) {
      INFO(channels, " channels, autocast ", mixed);
      nn::Sequential model = small_cnn(channels);
      model.to(channels_last);
      optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});
      const Tensor images = randn({6, channels, 8, 8}).contiguous(channels_last);
      const Tensor labels = arange(6) % 4;
      LayoutLog layouts;
      const Autocast autocast(bfloat16, {.enabled = mixed});
      for (int step = 0; step < 2; ++step) {
        optimizer.zero_grad();
        cross_entropy(model(images), labels).backward();
        LaunchLog log;
        optimizer.step();
        CHECK((step == 0 || log.entries.size() == 1));
      }
      CHECK_EQ(layouts.offenders, "");
    }
  }
}

}  // namespace
}  // namespace reel::testing
