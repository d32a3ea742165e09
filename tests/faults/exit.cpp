#include <reel/reel.h>

#include <cstdio>
#include <cstdlib>

#include "support/child.h"
#include "support/testing.h"

namespace reel::testing {
namespace {

struct Noise {
  [[nodiscard]] int64_t size() const { return 1 << 20; }
  [[nodiscard]] Tensor get(int64_t i) const { return softmax(randn({4}) + i, 0); }
};

/// All that a program might keep in static storage. It is built before the library sets anything up, so it is destroyed
/// after whatever the library has.
struct Globals {
  ~Globals() {
    try {
      compute();
    } catch (const Error& error) {
      fmt::print("{}\n", error.what());
    }
  }

  void compute() {
    model->zero_grad();
    {
      const DefaultDevice on_cpu("cpu");
      fmt::print("the destructor computed {}\n", softmax(zeros({4}), 0).max().item<float>());
    }
    const DefaultDevice as_before(with_history.device());
    mse_loss((*model)(ones({2, 4})), ones({2, 4})).backward();
    (void)nn::GRU(2, 2)(conv1d(ones({1, 1, 4}), ones({1, 1, 3})));
  }

  std::optional<nn::Sequential> model;
  std::optional<optim::Adam> optimizer;
  std::optional<Captured<std::function<void(const Tensor&)>>> step;
  std::optional<data::DataLoader<Tensor>> loader;
  Tensor with_history;
};

Globals& start_training() {
  static Globals all;
  thread_local Tensor per_thread;
  per_thread = ones({1 << 16});
  (void)nn::GRU(2, 2)(conv1d(ones({1, 1, 4}), ones({1, 1, 3})));  // On a GPU, the thread now has vendor handles.
  all.model.emplace(nn::Linear(4, 4), nn::LayerNorm({4}), nn::Tanh());
  all.optimizer.emplace(all.model->parameters());
  const auto train = [](const Tensor& x) {
    all.optimizer->zero_grad();
    mse_loss((*all.model)(x), x).backward();
    all.optimizer->step();
  };
  all.step.emplace(train, CaptureOptions{});
  // The workers are still making batches when the process ends.
  all.loader.emplace(Noise(), data::DataLoaderOptions{.batch_size = 2, .num_workers = 2, .prefetch_factor = 1024});
  for (const Tensor& x : *all.loader) {
    (*all.step)(x);
    if (all.step->replays() > 0) break;
  }
  all.with_history = (*all.model)(ones({2, 4}));
  return all;
}

void check_exit(const std::string& name, int status) {
  Child child(name);
  const int ended_with = child.finish();
  INFO(child.output);
  CHECK_EQ(ended_with, status);
  const char* refusal = "cuda: the process is exiting; finish work on a GPU before main returns\n";
  CHECK_EQ(child.output, fmt::format("the destructor computed 0.25\n{}", default_device().is_cuda() ? refusal : ""));
}

}  // namespace

CHILD_CASE("returns") { start_training(); }

CHILD_CASE("catches") {
  const Globals& all = start_training();
  auto failing = capture([&](const Tensor& x) {
    const Autocast autocast(bfloat16);
    const Tensor y = (*all.model)(x);
    y.register_hook([](const Tensor& /*gradient*/) -> Tensor { throw std::logic_error("from a hook"); });
    y.sum().backward();
  });
  CHECK_THROWS_AS(failing(ones({2, 4})), std::logic_error);
}

CHILD_CASE("exits in a backward pass") {
  const Tensor& y = start_training().with_history;
  y.register_hook([](const Tensor& /*gradient*/) -> Tensor { std::exit(3); });
  y.sum().backward({.create_graph = true});
}

DEVICE_TEST("a process ends cleanly with a model, a loader and a captured step in static storage") {
  check_exit("returns", 0);
}

DEVICE_TEST("a process ends cleanly after an exception, and from within a backward pass") {
  check_exit("catches", 0);
  check_exit("exits in a backward pass", 3);
}

}  // namespace reel::testing
