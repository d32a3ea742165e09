#include <reel/reel.h>

#include "support/testing.h"

namespace reel::testing {

// It takes all of the GPU, so nothing else may run there meanwhile.
GPU_TEST("full: a GPU that has really run out throws OutOfMemory, and smaller batches then work") {
  nn::Sequential model{nn::Conv2d(3, 64, 3),     nn::BatchNorm2d(64), nn::ReLU(),
                       nn::AdaptiveAvgPool2d(1), nn::Flatten(),       nn::Linear(64, 4)};
  optim::Adam optimizer(model.parameters());
  auto step = capture([&](const Tensor& x) {
    optimizer.zero_grad();
    const Tensor loss = model(x).square().mean();
    loss.backward();
    optimizer.step();
    return loss;
  });
  const auto train = [&](int64_t batch) {
    Tensor loss;
    for (int i = 0; i < 4; ++i) loss = step(randn({batch, 3, 66, 66}));
    return isfinite(loss).item<bool>();
  };
  REQUIRE(train(2));

  empty_cache();
  const Tensor ballast = empty({gpu::properties().free_bytes - (int64_t{768} << 20)}, {.dtype = uint8});
  // A sample's activation takes 1 MiB, so ever later parts of the step run out: tuning, forward, backward, the arena.
  int failures = 0;
  for (int64_t batch = 1024;; batch = batch * 4 / 5) {
    try {
      CHECK(train(batch));
      fmt::print("{} batch sizes ran out of memory before {} fitted\n", failures, batch);
      break;
    } catch (const OutOfMemory& error) {
      CHECK_MESSAGE(std::string_view(error.what()).find("asked for") != std::string_view::npos, error.what());
      ++failures;
    }
    REQUIRE(batch > 16);
  }
  CHECK(failures >= 4);
  CHECK(train(2));
}

}  // namespace reel::testing
