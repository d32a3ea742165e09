// A captured step does what its code would do now, whatever has changed since the last call.
#include <map>
#include <random>
#include <thread>

#include "replays.h"

using namespace reel;

namespace {

/// Runs `test` with default and with frozen options.
void in_both_modes(const std::function<void(const CaptureOptions&)>& test) {
  for (const bool frozen : {false, true}) {
    CAPTURE(frozen);
    test({.frozen = frozen});
  }
}

/// Enough calls for a step to be frozen.
constexpr int settled = 7;

bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

}  // namespace

DEVICE_TEST("a step's code runs on every call, and a number that moves needs no new program") {
  const Tensor w = zeros({1}, {.requires_grad = true});
  optim::SGD optimizer({w}, {.lr = 1});
  int calls = 0;
  auto accumulate = capture([&](const Tensor& x) {
    (w * x).sum().backward();
    if (++calls % 2 != 0) return;
    optimizer.step();
    optimizer.zero_grad();
  });
  for (int i = 0; i < 20; ++i) accumulate(ones({1}));
  CHECK_VALUES(w, {-20});
  CHECK(accumulate.replays() == 17);

  double temperature = 2;
  auto scale = capture([&](const Tensor& x) { return x / temperature; });
  for (int i = 0; i < 10; ++i, temperature *= 0.9) CHECK_VALUES(scale(ones({1})), {1 / temperature});
  CHECK(scale.recordings() == 1);
}

DEVICE_TEST("a step follows which tensors it closes over, and may keep new ones") {
  std::map<int, Tensor> caches;
  std::vector<Tensor> history;
  int conversation = 0;
  auto step = capture([&](const Tensor& x) {
    if (!caches.contains(conversation)) caches[conversation] = zeros({conversation % 2 == 0 ? 8 : 1 << 19});
    history.push_back(caches[conversation].add_(x).max());
  });
  for (int round = 1; round <= 4; ++round) {
    for (conversation = 0; conversation < 6; ++conversation) step(full({1}, conversation + 1.0));
  }
  for (int i = 0; i < 24; ++i) CHECK(history[i].item<int>() == (i / 6 + 1) * (i % 6 + 1));
  CHECK(step.replays() >= 20);
}

DEVICE_TEST("a frozen step does not run its code, until a tensor that it closed over is assigned") {
  Tensor cache = zeros({2});
  Tensor other = full({2}, 100.0);
  int runs = 0;
  auto step = capture([&](const Tensor& x) { return ++runs, cache.add_(x) * 1; }, {.frozen = true});
  for (int i = 1; i <= 20; ++i) CHECK_VALUES(step(ones({2})), {1.0 * i, 1.0 * i});
  CHECK(runs == 4);
  std::swap(cache, other);
  for (int i = 1; i <= 20; ++i) CHECK_VALUES(step(ones({2})), {100.0 + i, 100.0 + i});
  CHECK(runs == 6);
  cache = other;
  CHECK_VALUES(step(ones({2})), {21, 21});
}

DEVICE_TEST("a step follows edits of its model") {
  in_both_modes([](const CaptureOptions& options) {
    nn::Sequential model{nn::Linear(2, 2), nn::Identity()};
    const optim::SGD keeps_old_weights(model.parameters());
    const NoGrad no_grad;
    auto infer = capture([&](const Tensor& x) { return model(x); }, options);
    const auto check_calls = [&] {
      for (int i = 0; i < settled; ++i) CHECK_CLOSE(infer(ones({1, 2})), model(ones({1, 2})), 1e-3);
    };
    check_calls();
    model.replace("1", nn::Linear(2, 3));
    check_calls();
    model.append(nn::Tanh());
    check_calls();
    model.get_submodule("0").as<nn::Linear>()->weight = eye(2);
    check_calls();
  });
}

DEVICE_TEST("a step follows a new optimizer, scaler or EMA") {
  in_both_modes([](const CaptureOptions& options) {
    nn::Linear model(1, 1, {.bias = false});
    std::optional<optim::SGD> optimizer(std::in_place, model.parameters(), optim::SGDOptions{.lr = 1});
    std::optional<optim::EMA> ema(std::in_place, model);
    GradScaler scaler({.init_scale = 4});
    auto step = capture(
        [&] {
          optimizer->zero_grad();
          scaler.scale(model.weight.sum()).backward();
          scaler.step(*optimizer);
          scaler.update();
          ema->update();
        },
        options);
    const auto moved_by_steps = [&] {
      const Tensor before = model.weight.detach().clone();
      for (int i = 0; i < settled; ++i) step();
      return (before - model.weight.detach()) / settled;
    };
    CHECK_VALUES(moved_by_steps(), {1});
    optimizer.emplace(model.parameters(), optim::SGDOptions{.lr = 0.5});
    CHECK_VALUES(moved_by_steps(), {0.5});
    scaler.load_state_dict(GradScaler({.init_scale = 4, .growth_interval = 1}).state_dict());
    ema.emplace(model, optim::EMAOptions{.decay = 0});
    moved_by_steps();
    CHECK(scaler.get_scale() == 4 << settled);
    CHECK_CLOSE(ema->averaged_state_dict().at("weight"), model.weight.detach(), 0);
  });
}

DEVICE_TEST("a step draws from the generator that eager mode would, and as often") {
  in_both_modes([](const CaptureOptions& options) {
    const auto first_draw = [](uint64_t seed) { return randn({2}, {.generator = Generator(seed)}); };
    auto by_default = capture([] { return randn({2}); }, options);
    auto made_inside = capture([&] { return first_draw(7); }, options);
    Generator own(0);
    auto closed_over = capture([&] { return randn({2}, {.generator = own}); }, options);
    for (int i = 0; i < settled; ++i) (void)by_default(), (void)closed_over();
    const Generator keeps_old_stream = own;
    for (uint64_t seed = 1; seed < settled; ++seed) {
      CHECK_CLOSE(made_inside(), first_draw(7), 0);
      own = Generator(seed);
      CHECK_CLOSE(closed_over(), first_draw(seed), 0);
      const DefaultGenerator guard{Generator(seed)};
      CHECK_CLOSE(by_default(), first_draw(seed), 0);
    }

    manual_seed(0);
    auto empty_draw = capture([](const Tensor& x) { return (void)dropout(x.narrow(0, 0, 0)), x + 1; }, options);
    for (int i = 0; i < settled; ++i) (void)empty_draw(ones({3}));
    CHECK(default_generator().get_state().offset == 4 * settled);
  });
}

DEVICE_TEST("a step that changes host state stays right, and says why it is not frozen") {
  const Tensor w = zeros({1}, {.requires_grad = true});
  optim::SGD optimizer({w}, {.lr = 1});
  optim::StepLR schedule(optimizer, 1, {.gamma = 0.5});
  auto step =
      capture([&] { optimizer.zero_grad(), w.sum().backward(), optimizer.step(), schedule.step(); }, {.frozen = true});
  const Profiler profiler;
  for (int i = 0; i < 8; ++i) step();
  CHECK_VALUES(w, {-255.0 / 128});
  CHECK(mentions(step.describe(), "6 was not frozen: the step steps a schedule"));
  CHECK(mentions(profiler.table(), "the first call"));
}

DEVICE_TEST("a bad label is an error in a replay too, and the state that a failed call made is usable") {
  in_both_modes([](const CaptureOptions& options) {
    nn::Linear model(4, 3);
    optim::Adam optimizer(model.parameters());
    bool trains = false;
    auto step = capture(
        [&](const Tensor& x, const Tensor& y) {
          optimizer.zero_grad();
          cross_entropy(model(x), y).backward();
          if (trains) optimizer.step();
        },
        options);
    step(ones({2, 4}), tensor({0, 1}));
    trains = true;
    for (int round = 0; round < 2; ++round) {
      CHECK_REFUSES((step(ones({2, 4}), tensor({0, 9})), synchronize()), "9");
      for (int i = 0; i < settled; ++i) step(ones({2, 4}), tensor({0, 1}));
    }
    CHECK(model.weight.isfinite().all().item<bool>());
  });
}

DEVICE_TEST("aliased arguments, nested steps and checkpoints get eager's gradients") {
  in_both_modes([](const CaptureOptions& options) {
    const Tensor w = ones({2}, {.requires_grad = true});
    auto aliased = capture(
        [&](const Tensor& slot, const Tensor& memory) {
          slot.copy_(w * 3);
          return autograd::grad({memory.sum() + w.sum()}, {w})[0];
        },
        options);
    auto inner = capture([](const Tensor& h) { return h * 5; }, options);
    auto outer = capture([&](const Tensor& x) { return autograd::grad({inner(x * w).sum()}, {w})[0]; }, options);
    auto drops = capture([](const Tensor& x) { return dropout(x); }, options);
    const Tensor scale = ones({64}, {.requires_grad = true});
    for (int i = 0; i < settled; ++i) {
      const Tensor memory = zeros({4, 2});
      CHECK_VALUES(aliased(memory[1], memory), {4, 4});
      CHECK_VALUES(outer(ones({2})), {5, 5});
      (void)drops(ones({64}));
      const Tensor y = autograd::checkpoint([&](const Tensor& x) { return drops(x) * scale; }, ones({64}));
      CHECK_CLOSE(autograd::grad({y.sum()}, {scale})[0], y.detach(), 0);
    }
    auto root = capture([](const Tensor& x) { return x.sqrt(); }, options);
    for (int i = 0; i < settled; ++i) (void)root(ones({2}));
    const autograd::DetectAnomaly detect;
    CHECK_REFUSES(root(-ones({2})), "NaN");
  });
}

DEVICE_TEST("an argument costs only its own elements") {
  in_both_modes([](const CaptureOptions& options) {
    const Tensor corpus = arange(32 * 10'000).view({32, -1});
    auto total = capture([](const Tensor& x) { return x.sum(); }, options);
    const int64_t before = memory_stats().allocated;
    for (int i = 0; i < settled; ++i)
      CHECK_CLOSE(total(corpus.narrow(1, 64 * i, 64)), corpus.narrow(1, 64 * i, 64).sum(), 0);
    CHECK(memory_stats().allocated - before < 1 << 16);
    CHECK(total.recordings() == 1);

    const Tensor shared = zeros({200, 16});
    std::vector<std::jthread> threads;
    for (const Tensor& part : shared.chunk(2, 1)) {
      threads.emplace_back([&options, part] {
        auto step = capture([](const Tensor& own) { own.add_(1); }, options);
        for (int i = 0; i < 500; ++i) step(part);
      });
    }
    threads.clear();
    CHECK_VALUES(shared.min(), {500});
  });
}

DEVICE_TEST("from_blob in a step reads and writes the memory as it is then") {
  in_both_modes([](const CaptureOptions& options) {
    float level = 0;
    auto step = capture(
        [&] {
          std::vector<float> samples(4, level);
          const Tensor blob = from_blob(samples.data(), {4}, {.device = "cpu"});
          const Tensor sum = blob.to(default_device()).sum();
          blob.mul_(2);
          return sum + samples[0];
        },
        options);
    for (; level < settled; ++level) CHECK_VALUES(step(), {6 * level});
    CHECK(step.replays() == settled - 2);
  });
}

DEVICE_TEST("steps take and return structs") {
  struct Batch {
    Tensor x;
    std::pair<Tensor, int> shifted;
  };
  auto best =
      capture([](const Batch& batch) { return (batch.x + batch.shifted.first * batch.shifted.second).topk(1); });
  for (int i = 0; i < 4; ++i) {
    const auto [values, indices] = best(Batch{arange(5.0), {ones({5}), i}});
    CHECK_VALUES(values, {4.0 + i});
    CHECK_VALUES(indices, {4});
  }
}

DEVICE_TEST("a new shape reuses the fused program, the arena and the gradients") {
  nn::Sequential model{nn::Linear(16, 32), nn::LayerNorm(32), nn::GELU(), nn::Linear(32, 4)};
  const auto body = [&](const Tensor& x, const Tensor& y) {
    model.zero_grad();
    cross_entropy(model(x).mean(1), y).backward();
    return model.parameters()[0].grad();
  };
  auto step = capture(body, {.max_recordings = 4});
  int64_t held = 0;
  for (int64_t length = 60; length > 40; --length) {
    const Tensor x = randn({1 + length / 10, length, 16});
    const Tensor y = randint(0, 4, {x.size(0)});
    const Tensor expected = body(x, y).clone();
    CHECK_CLOSE(step(x, y), expected, 1e-3);
    if (length == 57) held = memory_stats().allocated;
    CHECK((length >= 57 || memory_stats().allocated <= held));
  }
  INFO(step.describe());
  CHECK(step.replays() == 18);
  CHECK(testing::compilations_of(step) == 1);
  CHECK(mentions(step.describe(), "backward"));
}

DEVICE_TEST("a formula that a step makes in each call is replayed") {
  auto step = capture([](const Tensor& x) { return Elementwise("cube", [](expr::Value v) { return v * v * v; })(x); });
  for (int i = 0; i < 5; ++i) CHECK_VALUES(step(full({1}, 2.0)), {8});
  CHECK(step.replays() == 3);
}

DEVICE_TEST("a long recurrence is captured") {
  const Tensor k = randn({8}, {.requires_grad = true});
  const Tensor x = randn({100, 4, 8});
  testing::replayed(
      [&] {
        testing::Results states{zeros({4, 8})};
        for (int t = 0; t < 100; ++t) states.push_back(states.back() * k.sigmoid() + x[t]);
        return autograd::grad({stack(states).mean()}, {k});
      },
      1e-4);
}

DEVICE_TEST("random programs of host state, aliasing and shapes give what eager mode does") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    if (!testing::is_mine(seed)) continue;
    const auto run = [seed](const CaptureOptions& options) {
      manual_seed(seed);
      std::mt19937 random(seed);
      const auto below = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
      const std::array pool{randn({12, 12}), randn({12, 12}), randn({12, 12})};
      const Tensor w = randn({12}, {.requires_grad = true});
      optim::SGD optimizer({w}, {.lr = 0.01, .momentum = 0.5});
      Tensor state = pool[0];
      auto step = capture(
          [&](const Tensor& a, const Tensor& b, double factor, bool updates) {
            const Tensor weights = w.narrow(0, 0, a.size(1));
            const Tensor own = state.narrow(0, 1, a.size(0)).narrow(1, 0, a.size(1));
            const Tensor y = cat({(a.clone() * weights).relu().t(), (b * factor + own).t().softmax(0)}).flatten();
            y.square().mean().backward();
            a.copy_((a + b).tanh());
            own.mul_(0.5).add_(y.detach().narrow(0, a.size(1), a.size(1)).sin());
            if (updates) optimizer.step(), optimizer.zero_grad();
            return y.cumsum(0);
          },
          options);
      testing::Results seen;
      Shape shape{4, 4};
      std::array<int64_t, 4> places{};
      double factor = 2;
      for (int call = 0; call < 80; ++call) {
        if (below(8) == 0) shape = {1 + below(6), 1 + below(8)};
        if (below(4) == 0) places[below(4)] = below(3);
        if (below(12) == 0) state = pool[below(3)];
        if (below(12) == 0) factor = 0.5 * static_cast<double>(below(5));
        const auto view = [&](int64_t which, int64_t row) {
          return pool[which].narrow(0, 2 * row, shape[0]).narrow(1, 0, shape[1]);
        };
        seen.push_back(step(view(places[0], places[1]), view(places[2], places[3]), factor, call % 3 == 2));
      }
      seen.insert(seen.end(), {pool[0], pool[1], pool[2], w.detach()});
      CHECK((options.max_recordings == 0 || step.replays() >= 30));
      return seen;
    };
    CAPTURE(seed);
    const testing::Results eager = run({.max_recordings = 0});
    in_both_modes([&](const CaptureOptions& options) {
      const testing::Results captured = run(options);
      for (size_t i = 0; i < eager.size(); ++i) REQUIRE(allclose(captured[i], eager[i], {.rtol = 1e-3, .atol = 1e-3}));
    });
  }
}
