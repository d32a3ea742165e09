#include "reel/nn/loss.h"

#include <limits>

#include "reel/autograd/autocast.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/softmax/softmax.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

}  // namespace

OP_TABLE("loss") {
  const Sample logits = real({4, 5}, -3, 3);
  const Sample labels = integers({4}, 0, 5);
  const Sample weights = fixed({5}, 0.5, 2);
  const Sample shares = real({4, 5}, 0.1, 0.9);
  const Sample beyond = real({4, 5}, 1.5, 4);
  const RowOptions large{.large = true};
  const auto plain = [](In x) { return cross_entropy(x[0], x[1]); };
  const auto each = [](In x) { return cross_entropy(x[0], x[1], {.reduction = "none"}); };
  return {
      {"nll_loss",
       [](In x) { return nll_loss(x[0], x[1], {.weight = x[2], .ignore_index = 1}); },
       {logits, labels, weights}},
      {"nll_loss of images",
       [](In x) { return nll_loss(x[0], x[1], {.reduction = "none"}); },
       {real({2, 3, 2, 2}, channels_last), integers({2, 2, 2}, 0, 3)}},
      {"cross_entropy", plain, {logits, labels}},
      {"cross_entropy of one row", each, {real({5}), integers({}, 0, 5)}},
      {"cross_entropy, smoothed",
       [](In x) { return cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = 2, .label_smoothing = 0.25}); },
       {real({2, 5, 3}), integers({2, 3}, 0, 5), weights}},
      {"cross_entropy of probabilities",
       [](In x) { return cross_entropy(x[0], x[1], {.weight = x[2], .label_smoothing = 0.25}); },
       {logits, shares, real({5}, 0.5, 2)}},
      {"cross_entropy of a vocabulary", each, {real({3, 50304}, -4, 4), integers({3}, 0, 50304)}, large},
      {"cross_entropy of many rows", each, {real({3001, 10}, -4, 4), integers({3001}, 0, 10)}, large},
      {"cross_entropy of pixels", plain, {real({2, 21, 24, 24}, -4, 4), integers({2, 24, 24}, 0, 21)}, large},
      {"mse_loss", [](In x) { return mse_loss(x[0], x[1]); }, {logits, shares}},
      {"mse_loss, weighted", [](In x) { return mse_loss(x[0], x[1], {.weight = x[2]}); }, {logits, shares, beyond}},
      {"mse_loss of many elements", [](In x) { return mse_loss(x[0], x[1]); }, {real({70001}), real({70001})}, large},
      {"l1_loss", [](In x) { return l1_loss(x[0], x[1], {.reduction = "sum"}); }, {shares, beyond}},
      {"smooth_l1_loss",
       [](In x) { return smooth_l1_loss(x[0], x[1], {.reduction = "none", .beta = 1.9}); },
       {shares, beyond}},
      {"huber_loss", [](In x) { return huber_loss(x[0], x[1], {.delta = 1.9}); }, {beyond, shares}},
      {"binary_cross_entropy",
       [](In x) { return binary_cross_entropy(x[0], x[1], {.weight = x[2]}); },
       {shares, shares, real({5})}},
      {"binary_cross_entropy_with_logits",
       [](In x) {
         return binary_cross_entropy_with_logits(x[0], x[1], {.weight = x[2], .reduction = "none", .pos_weight = x[3]});
       },
       {logits, shares, real({4, 1}), real({5}, 0.5, 2)}},
      {"kl_div", [](In x) { return kl_div(x[0], x[1], {.reduction = "batchmean"}); }, {logits, shares}},
      {"kl_div of logarithms", [](In x) { return kl_div(x[0], x[1], {.log_target = true}); }, {logits, real({4, 5})}}};
}

DEVICE_TEST("cross_entropy is nll_loss of log_softmax, and of one-hot probabilities") {
  const Tensor x = arange(12.0).sin().view({4, 3});
  const Tensor labels = tensor({2, 0, 1, 1});
  const Tensor weight = tensor({1.0, 2.0, 4.0});
  CHECK_VALUES(nll_loss(tensor({{-1.0, -2.0}, {-3.0, -5.0}}), tensor({0, 1}), {.weight = tensor({1.0, 3.0})}), {4});
  CHECK_CLOSE(cross_entropy(x, labels, {.weight = weight, .ignore_index = 0}),
              nll_loss(log_softmax(x, 1), labels, {.weight = weight, .ignore_index = 0}));
  const CrossEntropyOptions smoothed{.weight = weight, .reduction = "none", .label_smoothing = 0.3};
  CHECK_CLOSE(cross_entropy(x, labels, smoothed),
              cross_entropy(x, (labels.unsqueeze(1) == arange(3)).to(float32), smoothed));
  CHECK_CLOSE(cross_entropy(x, labels.to(uint8)), cross_entropy(x, labels));
}

DEVICE_TEST("cross_entropy is exact for large and masked logits") {
  for (const Tensor& weight : {Tensor(), ones({3})}) {
    const Tensor x = tensor({{-1e9, -1e9, -1e9}, {1e4, 1e4, -infinity}}, {.requires_grad = true});
    const Tensor losses = cross_entropy(x, tensor({0, 1}), {.weight = weight, .reduction = "none"});
    losses.sum().backward();
    CHECK_VALUES(losses, {1.098612, 0.693147});
    CHECK_VALUES(x.grad(), {-2.0 / 3, 1.0 / 3, 1.0 / 3, 0.5, -0.5, 0});
  }
}

DEVICE_TEST("a mean over nothing is NaN, with no gradient") {
  const Tensor x = ones({2, 3}, {.requires_grad = true});
  const Tensor loss = cross_entropy(x, tensor({-100, -100}));
  loss.backward();
  CHECK_VALUES(loss, {not_a_number});
  CHECK_CLOSE(x.grad(), zeros({2, 3}));

  const Tensor none = zeros({0}, {.dtype = int64});
  CHECK_VALUES(cross_entropy(ones({0, 3}), none), {not_a_number});
  CHECK_VALUES(cross_entropy(ones({0, 3}), none, {.reduction = "sum"}), {0});
  CHECK_VALUES(mse_loss(ones({0}), ones({0})), {not_a_number});
}

DEVICE_TEST("cross_entropy under Autocast reads half logits once each way, without a copy") {
  const Tensor x = ones({64, 1024}, {.dtype = bfloat16, .requires_grad = true});
  const Tensor labels = zeros({64}, {.dtype = int64});
  const Tensor one = ones({});
  const Autocast autocast;
  const LaunchLog log;
  const Tensor loss = cross_entropy(x, labels);
  CHECK_EQ(log.entries.size(), 2);
  loss.backward({.gradient = one});
  CHECK_EQ(log.entries.size(), 3);
  CHECK(loss.dtype() == float32);
  CHECK_VALUES(loss, {6.931472});
}

DEVICE_TEST("a half-precision mean does not overflow on the way") {
  const Tensor x = full({4096}, 10.0, {.dtype = float16});
  CHECK_VALUES(mse_loss(x, zeros_like(x)), {100});
  const Tensor logits = tensor({0.0, 100.0}, {.dtype = float16}).expand({4096, 2});
  CHECK_VALUES(cross_entropy(logits, zeros({4096}, {.dtype = int64})), {100});
}

DEVICE_TEST("pointwise losses have PyTorch's values") {
  const Tensor x = tensor({0.0, 3.0});
  const Tensor y = tensor({0.5, 0.0});
  CHECK_VALUES(mse_loss(x, y), {4.625});
  CHECK_VALUES(l1_loss(x, y, {.weight = tensor({3.0, 1.0})}), {1.125});
  CHECK_VALUES(smooth_l1_loss(x, y, {.reduction = "none", .beta = 2}), {0.0625, 2});
  CHECK_VALUES(smooth_l1_loss(x, y, {.beta = 0}), {1.75});
  CHECK_VALUES(huber_loss(x, y, {.delta = 2, .weight = tensor({8.0, 1.0})}), {2.5});
  CHECK_VALUES(kl_div(x, y, {.reduction = "none"}), {-0.346574, 0});
  CHECK_VALUES(binary_cross_entropy_with_logits(x, tensor({true, false})), {1.870867});
  CHECK_EQ(mse_loss(x, y).shape(), Shape{});
}

DEVICE_TEST("binary cross-entropy stays finite when it is certain") {
  const Tensor p = tensor({0.0, 1.0, 0.0}, {.requires_grad = true});
  const Tensor losses = binary_cross_entropy(p, tensor({0.0, 1.0, 1.0}), {.reduction = "none"});
  losses.sum().backward();
  CHECK_VALUES(losses, {0, 0, 100});
  CHECK_VALUES(p.grad(), {0, 0, -1e12});

  const Tensor x = tensor({-1000.0, 1000.0}, {.requires_grad = true});
  const Tensor loss = binary_cross_entropy_with_logits(x, ones({2}), {.reduction = "sum"});
  loss.backward();
  CHECK_VALUES(loss, {1000});
  CHECK_VALUES(x.grad(), {-1, 0});
}

DEVICE_TEST("a bad label or probability is an error by the next synchronization, and the process goes on") {
  const Tensor x = ones({2, 3});
  CHECK_REFUSES(cross_entropy(x, tensor({0, 3})).item<float>(), "cross_entropy", "3");
  CHECK_REFUSES(nll_loss(x, tensor({-1, 0})).item<float>(), "nll_loss", "-1");
  CHECK_REFUSES(binary_cross_entropy(x * 2, x).item<float>(), "binary_cross_entropy", "[0, 1]");
  CHECK_VALUES(cross_entropy(x, tensor({0, 7}), {.ignore_index = 7}), {1.098612});
}

DEVICE_TEST("losses refuse bad arguments") {
  const Tensor x = ones({2, 3});
  const Tensor labels = tensor({0, 1});
  CHECK_REFUSES(mse_loss(ones({4, 1}), ones({4})), "mse_loss", "[4, 1]", "[4]");
  CHECK_REFUSES(l1_loss(x, x, {.reduction = "average"}), "l1_loss", "average", "mean");
  CHECK_REFUSES(mse_loss(x, x, {.weight = ones({3})}), "mse_loss", "weight");
  CHECK_REFUSES(huber_loss(x, x, {.delta = 0}), "huber_loss", "delta");
  CHECK_REFUSES(smooth_l1_loss(x, x, {.beta = -1}), "smooth_l1_loss", "beta");
  CHECK_REFUSES(kl_div(x, Tensor()), "kl_div", "target");
  CHECK_REFUSES(binary_cross_entropy_with_logits(x, x, {.pos_weight = ones({2})}), "pos_weight", "[2]", "[2, 3]");
  CHECK_REFUSES(cross_entropy(x, labels.unsqueeze(1)), "cross_entropy", "[2, 1]", "[2]");
  CHECK_REFUSES(cross_entropy(x, labels.to(float32)), "cross_entropy", "int64");
  CHECK_REFUSES(cross_entropy(x, x.to(int64)), "cross_entropy", "probabilities");
  CHECK_REFUSES(cross_entropy(x, x, {.ignore_index = 0}), "cross_entropy", "ignore_index");
  CHECK_REFUSES(cross_entropy(x, labels, {.label_smoothing = 2}), "cross_entropy", "label_smoothing");
  CHECK_REFUSES(nll_loss(x, labels, {.weight = ones({2})}), "nll_loss", "3 classes");
  CHECK_REFUSES(nll_loss(x, labels, {.weight = ones({3}).requires_grad_()}), "nll_loss", "detach");
}

DEVICE_TEST("a loss module's weights are buffers") {
  nn::CrossEntropyLoss criterion({.weight = tensor({1.0, 3.0}), .reduction = "sum"});
  criterion.to(float64);
  CHECK(criterion.options().weight.dtype() == float64);
  criterion.load_state_dict(nn::NLLLoss({.weight = tensor({1.0, 2.0})}).state_dict());
  CHECK_VALUES(criterion(zeros({1, 2}, {.dtype = float64}), tensor({1})), {1.386294});
  CHECK(nn::BCEWithLogitsLoss({.pos_weight = ones({2})}).state_dict().contains("pos_weight"));
  CHECK_VALUES(nn::MSELoss()(ones({2}), zeros({2})), {1});
}
