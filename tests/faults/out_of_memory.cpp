#include <reel/reel.h>

#include "support/testing.h"

namespace reel::testing {
namespace {

struct Training {
  Tensor operator()(const Tensor& images) {
    optimizer.zero_grad();
    const Tensor features = autograd::checkpoint([this](const Tensor& x) { return model(x); }, images);
    const Tensor loss = gru(features.unsqueeze(0)).output.square().mean();
    loss.backward();
    optimizer.step();
    return loss.detach();
  }

  nn::Sequential model{nn::Conv2d(1, 4, 3), nn::GroupNorm(2, 4), nn::ReLU(),
                       nn::MaxPool2d(2),    nn::Flatten(),       nn::Linear(36, 8)};
  nn::GRU gru{8, 8};
  optim::Adam optimizer{model.parameters()};
};

/// Gives `step` ever more room until it has worked `successes` times, so that it fails at one allocation after another.
template <class Step>
int failures_before(int successes, Step& step, const Tensor& images) {
  int failures = 0;
  for (int64_t room = 0; successes > 0;) {
    set_memory_limit(memory_stats().allocated + room);
    try {
      step(images);
      --successes;
      room = 0;
    } catch (const OutOfMemory& error) {
      CHECK(std::string_view(error.what()).find("asked for") != std::string_view::npos);
      ++failures;
      room += 512 + room / 16;
    }
    set_memory_limit({});
  }
  return failures;
}

}  // namespace

DEVICE_TEST("out of memory says what was asked for and what is held, and a smaller batch then works") {
  Training train;
  const Tensor images = rand({4096, 1, 8, 8});
  set_memory_limit(memory_stats().allocated + (2 << 20));
  CHECK_THROWS_AS(train(images), OutOfMemory);
  CHECK_REFUSES(empty({1 << 20}), "asked for 4.0 MiB", "in tensors", "limit", "smaller batch");
  CHECK(isfinite(train(images.narrow(0, 0, 4))).item<bool>());
  set_memory_limit({});
  CHECK_REFUSES(set_memory_limit(-1), "set_memory_limit", "-1");
}

#ifndef __SANITIZE_ADDRESS__  // which aborts where operator new would throw
TEST_CASE("a vector that no host could hold is an OutOfMemory") {
  const Tensor huge = zeros({1}, {.dtype = uint8}).expand({int64_t{1} << 56});
  CHECK_THROWS_AS((void)huge.to_vector<double>(), OutOfMemory);
  CHECK_REFUSES(huge.to_vector<bool>(), "to_vector", "no room");
}
#endif

DEVICE_TEST("running out of memory anywhere in a step, eager, recorded or replayed, leaks nothing and loses no step") {
  use_deterministic_algorithms(true);
  const Tensor images = rand({8, 1, 8, 8});
  const auto weights_after = [&](const auto& six_steps) {
    manual_seed(1);
    Training train;
    six_steps(train);
    return train.model.parameters()[0].detach().clone();
  };
  const Tensor expected = weights_after([&](Training& train) {
    for (int i = 0; i < 6; ++i) train(images);
  });

  for (const int64_t recordings : {0, 1}) {
    INFO("with ", recordings, " recordings");
    const int64_t allocated = memory_stats().allocated;
    const auto with_failures = [&](Training& train) {
      auto step = capture([&](const Tensor& x) { return train(x); }, {.max_recordings = recordings, .fuse = false});
      CHECK(failures_before(5, step, images) > 50);
      step(images);  // Where there was no room for the arena, the calls ran unfused.
      CHECK_EQ(step.replays() > 0, recordings > 0);
    };
    CHECK_CLOSE(weights_after(with_failures), expected, 0);
    CHECK_EQ(memory_stats().allocated, allocated);
  }
}

DEVICE_TEST("an optimizer's state is made again if a captured step ran out of memory for it") {
  const Tensor weight = zeros({1 << 18}, {.requires_grad = true});
  optim::Adam optimizer({weight}, {.lr = 1});
  auto step = capture([&](bool trains) {
    optimizer.zero_grad();
    weight.sum().backward();
    if (trains) optimizer.step();
  });
  step(false);
  set_memory_limit(memory_stats().allocated + (1 << 19));
  CHECK_THROWS_AS(step(true), OutOfMemory);
  set_memory_limit({});
  step(true);
  CHECK_VALUES(weight.mean(), {-1});
}

}  // namespace reel::testing
