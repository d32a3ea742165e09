#include "reel/capture/capture.h"

#include <cstdlib>

#include "reel/autograd/anomaly.h"
#include "reel/autograd/autocast.h"
#include "reel/autograd/checkpoint.h"
#include "reel/autograd/grad_mode.h"
#include "reel/nn/activation.h"
#include "reel/nn/clip.h"
#include "reel/nn/containers.h"
#include "reel/nn/dropout.h"
#include "reel/nn/linear.h"
#include "reel/nn/norm.h"
#include "reel/nn/rnn.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/ctc/ctc.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/index/index.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/random/random.h"
#include "reel/optim/grad_scaler.h"
#include "reel/optim/optimizers.h"
#include "reel/optim/schedules.h"
#include "reel/tensor/memory.h"
#include "reel/tensor/settings.h"
#include "support/testing.h"

using namespace reel;

namespace {

nn::Sequential small_model() {
  return nn::Sequential{nn::Linear(8, 16), nn::BatchNorm1d(16), nn::ReLU(), nn::Dropout({.p = 0.25}),
                        nn::Linear(16, 8)};
}

/// Runs `train` with steps that are never recorded and with ones that are, and wants the same outcome bit for bit.
template <class Train>
void check_same_training(const Train& train) {
  use_deterministic_algorithms(true);
  manual_seed(0);
  const StateDict eager = train(CaptureOptions{.max_recordings = 0});
  for (const bool frozen : {false, true}) {
    manual_seed(0);
    const StateDict captured = train(CaptureOptions{.fuse = false, .frozen = frozen});
    for (const auto& entry : eager) {
      INFO(entry.first, frozen ? ", frozen" : "");
      CHECK_CLOSE(captured.at(entry.first), entry.second, 0);
    }
  }
}

template <class Step>
void call_twice(Step step) {
  auto fast = capture(step);
  fast(ones({3}));
  fast(ones({3}));
}

}  // namespace

DEVICE_TEST("replays equal eager steps, with autocast, a scaler, clipping and a schedule") {
  check_same_training([](const CaptureOptions& options) {
    nn::Sequential model = small_model();
    optim::AdamW optimizer(model.parameters(), {.lr = 1e-2});
    optim::CosineAnnealingLR schedule(optimizer, 20);
    GradScaler scaler({.growth_interval = 3});
    const auto train = [&](const Tensor& x, const Tensor& labels) {
      optimizer.zero_grad();
      const Autocast autocast(float16);
      scaler.scale(cross_entropy(model(x), labels)).backward();
      scaler.unscale_(optimizer);
      nn::clip_grad_norm_(model.parameters(), 0.5);
      scaler.step(optimizer);
      scaler.update();
    };
    auto step = capture(train, options);
    for (int i = 0; i < 19; ++i, schedule.step()) step(randn({12, 8}), randint(0, 8, {12}));
    CHECK(step.replays() == (options.max_recordings > 0 ? 17 : 0));
    return model.state_dict();
  });
}

DEVICE_TEST("lengths and CTC targets may change between replays") {
  check_same_training([](const CaptureOptions& options) {
    nn::GRU gru(4, 8, {.bidirectional = true});
    optim::Adam optimizer(gru.parameters());
    const auto train = [&](const Tensor& x, const Tensor& lengths, const Tensor& targets, const Tensor& counts) {
      optimizer.zero_grad();
      ctc_loss(gru(x, {.lengths = lengths}).output.log_softmax(2), targets, lengths, counts).backward();
      optimizer.step();
    };
    auto step = capture(train, options);
    for (int i = 0; i < 6; ++i)
      step(randn({7, 3, 4}), randint(4, 8, {3}), randint(1, 16, {3, 2}), randint(1, 3, {3}).to("cpu"));
    CHECK(step.replays() == (options.max_recordings > 0 ? 4 : 0));
    return gru.state_dict();
  });
}

DEVICE_TEST("two steps alternate, and follow the train mode and frozen weights") {
  check_same_training([](const CaptureOptions& options) {
    nn::Sequential model = small_model();
    optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});
    const Tensor frozen = model.parameters()[0].requires_grad_(false);
    const auto step = [&](const Tensor& x) {
      model.train();
      optimizer.zero_grad();
      model(x).square().mean().backward();
      optimizer.step();
    };
    auto train = capture(step, options);
    auto predict = capture([&](const Tensor& x) { return std::pair(model(x), x.narrow(1, 1, 2)); }, options);
    StateDict outcome = model.state_dict();
    for (int i = 0; i < 12; ++i) {
      if (i == 6) frozen.requires_grad_(true);
      train(randn({4, 8}));
      CHECK(model.is_training());
      model.train(i % 2 == 0);
      const NoGrad no_grad;
      const auto [prediction, columns] = predict(randn({4, 8}));
      outcome[fmt::format("prediction {}", i)] = prediction;
      outcome[fmt::format("columns {}", i)] = columns;
    }
    CHECK(train.replays() == (options.max_recordings > 0 ? 8 : 0));
    CHECK((options.max_recordings == 0 || predict.replays() >= 4));
    return outcome;
  });
}

DEVICE_TEST("a checkpointed function draws the same masks again in a replay") {
  check_same_training([](const CaptureOptions& options) {
    nn::Sequential model = small_model();
    optim::SGD optimizer(model.parameters(), {.lr = 0.1});
    const auto train = [&](const Tensor& x) {
      optimizer.zero_grad();
      autograd::checkpoint([&](const Tensor& input) { return model(input); }, x).square().mean().backward();
      optimizer.step();
    };
    auto step = capture(train, options);
    for (int i = 0; i < 5; ++i) step(randn({4, 8}));
    CHECK(step.replays() == (options.max_recordings > 0 ? 3 : 0));
    return model.state_dict();
  });
}

DEVICE_TEST("a learning rate is not frozen into the recording") {
  const Tensor p = ones({1}, {.requires_grad = true});
  optim::Adam optimizer({p}, {.lr = 0.1});
  auto step = capture([&] {
    optimizer.zero_grad();
    p.sum().backward();
    optimizer.step();
    return p;
  });
  for (const double expected : {0.9, 0.8, 0.7, 0.6}) CHECK_VALUES(step(), {expected});
  optimizer.param_groups()[0].set_lr(0.01);
  CHECK_VALUES(step(), {0.59});
  CHECK(step.replays() == 3);
}

DEVICE_TEST("a replay adds to a gradient that is there, and spares one that the user keeps") {
  const Tensor p = zeros({2}, {.requires_grad = true});
  auto accumulate = capture([&](const Tensor& x) { (p * x).sum().backward(); });
  for (int cycle = 0; cycle < 6; ++cycle) {
    p.set_grad({});
    for (int i = 0; i < 4; ++i) accumulate(full({2}, 0.25));
    CHECK_VALUES(p.grad(), {1, 1});
  }
  CHECK(accumulate.replays() >= 16);

  const Tensor kept = p.grad();
  p.set_grad({});
  accumulate(full({2}, 7.0));
  CHECK_VALUES(kept, {1, 1});
  CHECK_VALUES(p.grad(), {7, 7});
}

DEVICE_TEST("a replay uses the weights that were loaded, moved or swapped since") {
  nn::Linear layer(4, 4);
  const Tensor x = randn({2, 4});
  const Autocast autocast(bfloat16);
  auto predict = capture([&](const Tensor& input) { return layer(input); });
  const auto check_calls = [&] {
    for (int i = 0; i < 3; ++i) CHECK_CLOSE(predict(x), layer(x), 0);
  };
  check_calls();
  layer.load_state_dict(nn::Linear(4, 4).state_dict());
  check_calls();
  CHECK(predict.replays() == 4);
  layer.weight = randn({4, 4}, {.requires_grad = true});
  check_calls();
  const StateDict old = layer.state_dict();
  layer.to(float16);
  old.at("weight").zero_();
  check_calls();
}

DEVICE_TEST("a replay repeats writes to arguments, and the tape sees them") {
  const Tensor table = arange(6, {.dtype = float32});
  auto shift = capture(
      [&](const Tensor& target, const Tensor& source, double factor) { target.add_(source * factor + table[5]); });
  const Tensor data = zeros({8});
  for (int i = 0; i < 4; ++i) shift(data.narrow(0, 1, 2), ones({2}), 2.0);
  shift(data.narrow(0, 1, 2), ones({2}), 3.0);
  CHECK_VALUES(data.narrow(0, 0, 4), {0, 36, 36, 0});
  CHECK(shift.replays() == 3);

  const Tensor loss = (ones({8}, {.requires_grad = true}) * data).sum();
  shift(data.narrow(0, 1, 2), ones({2}), 2.0);
  CHECK_REFUSES(loss.backward(), "overwritten");

  // An argument that is also closed over, and arguments that alias each other.
  auto twice = capture([&](const Tensor& x) { return x.add_(1) + table; });
  for (int i = 0; i < 3; ++i) twice(zeros({6}));
  CHECK_VALUES(twice(table), {2, 4, 6, 8, 10, 12});
  auto pair = capture([](const Tensor& a, const Tensor& b) { return a.add_(1) * b; });
  for (int i = 0; i < 3; ++i) CHECK_VALUES(pair(ones({1}), ones({1})), {2});
  for (int i = 0; i < 3; ++i) {
    const Tensor same = ones({1});
    CHECK_VALUES(pair(same, same), {4});
  }
}

DEVICE_TEST("constants made in the step and CPU scalars are replayed") {
  const Tensor factor = tensor(1.0, {.device = "cpu"});
  auto step =
      capture([&](const Tensor& x, const Tensor& offset) { return tensor({1.0, 2.0}).mul_(x) * factor + offset; });
  for (int i = 1; i < 6; ++i) {
    factor.fill_(i);
    CHECK_VALUES(step(full({2}, 10.0), tensor(0.5 * i, {.device = "cpu"})), {10.5 * i, 20.5 * i});
  }
  CHECK(step.replays() == 3);
}

DEVICE_TEST("what a replay could not repeat is refused with the remedy") {
  CHECK_REFUSES(call_twice([](const Tensor& x) { return x * x.sum().item<float>(); }), "item", "return it");
  CHECK_REFUSES(call_twice([](const Tensor& x) { return x.nonzero(); }), "nonzero");
  CHECK_REFUSES(call_twice([](const Tensor& x) { (void)x.data_ptr(); }), "data_ptr");
  Tensor kept = zeros({3});
  CHECK_REFUSES(call_twice([&](const Tensor& x) { kept = kept + x; }), "add", "copy_");
  CHECK_VALUES(kept, {2, 2, 2});  // The refused call was a whole step too.
  CHECK_REFUSES(call_twice([](const Tensor& x) {
                  const autograd::DetectAnomaly detect;
                  return x.sqrt();
                }),
                "DetectAnomaly");
  CHECK_REFUSES(capture([](const Tensor& x) { return x; })(ones({1}, {.requires_grad = true})), "requires a gradient");
}

DEVICE_TEST("REEL_CAPTURE=verify finds a frozen variable") {
  double rate = 0.5;
  setenv("REEL_CAPTURE", "verify", 1);
  auto step = capture([&](const Tensor& x) { return rand_like(x) * rate; }, {.frozen = true});
  unsetenv("REEL_CAPTURE");
  for (int i = 0; i < 6; ++i) step(ones({2}));
  rate = 0.25;
  CHECK_REFUSES(step(ones({2})), "mul", "0.5", "0.25", "plain variable");
}

DEVICE_TEST("a sum of 600 tensors is captured") {
  std::vector<Tensor> terms;
  for (int i = 0; i < 600; ++i) terms.push_back(full({4}, 1.0 * i));
  auto total = capture([](const std::vector<Tensor>& all) {
    Tensor sum = all[0];
    for (size_t i = 1; i < all.size(); ++i) sum = sum + all[i];
    return sum;
  });
  for (int i = 0; i < 3; ++i) CHECK_CLOSE(total(terms), full({4}, 599 * 300.0), 0);
  CHECK(total.replays() == 1);
}

DEVICE_TEST("ever new shapes keep the recordings and their memory within bounds") {
  auto step = capture([](const Tensor& x) { return (x * 2).sum(); }, {.max_recordings = 4});
  int64_t settled = 0;
  for (int64_t i = 0; i < 3000; ++i) {
    const int64_t size = 8 * (1 + i / 3);
    REQUIRE(step(ones({size})).item<double>() == 2.0 * static_cast<double>(size));
    if (i == 100) settled = memory_stats().allocated;
  }
  CHECK(step.recordings() == 4);
  CHECK(memory_stats().allocated == settled);
}

DEVICE_TEST("a step outlives another that was captured beside it") {
  const Tensor weight = randn({64, 64});
  const auto product = [&](const Tensor& x) { return x.matmul(weight).matmul(weight); };
  auto second = capture(product);
  const Tensor x = randn({8, 64});
  {
    auto first = capture(product);
    for (int i = 0; i < 3; ++i) CHECK_CLOSE(first(x), second(x), 0);
  }
  empty_cache();
  const Tensor filler = full({1 << 20}, 1e30);
  for (int i = 0; i < 3; ++i) second(randn({512, 64}));  // The arena grows.
  CHECK_CLOSE(second(x), product(x), 0);
  CHECK(second.replays() == 5);
}
