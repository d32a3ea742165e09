#include <reel/reel.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <random>
#include <thread>

#include "io/scratch.h"
#include "support/child.h"
#include "support/testing.h"

namespace reel::testing {
namespace {

constexpr int64_t total_steps = 2000;

struct Augmented {
  [[nodiscard]] int64_t size() const { return 100; }
  [[nodiscard]] std::tuple<Tensor, int64_t> get(int64_t i) const { return {randn({64}) + i % 4, i % 4}; }
};

void say(const char* word) {
  fmt::print("{}\n", word);
  std::fflush(stdout);
}

/// After `most_steps` it waits to be killed.
void train(int64_t most_steps) {
  use_deterministic_algorithms(true);
  nn::Sequential model{nn::Linear(64, 512), nn::BatchNorm1d(512), nn::ReLU(), nn::Dropout(), nn::Linear(512, 4)};
  optim::AdamW optimizer(model.parameters());
  optim::CosineAnnealingLR schedule(optimizer, total_steps);
  GradScaler scaler({.growth_interval = 50});
  optim::EMA average(model);
  data::DataLoader loader(Augmented(), {.batch_size = 16, .shuffle = true, .num_workers = 2});
  const io::Checkpoint checkpoint(Child::argument(), {{"model", model},
                                                      {"optimizer", optimizer},
                                                      {"schedule", schedule},
                                                      {"scaler", scaler},
                                                      {"average", average},
                                                      {"loader", loader}});
  // A resumed run does its first steps eagerly, and only unfused replays equal those bit for bit.
  auto take_step = capture(
      [&](const Tensor& x, const Tensor& labels) {
        optimizer.zero_grad();
        scaler.scale(cross_entropy(model(x), labels)).backward();
        scaler.step(optimizer);
        scaler.update();
      },
      {.fuse = false});

  say("starting");
  int64_t step = checkpoint.restore().value_or(0);
  while (step < total_steps) {
    for (const auto& [x, labels] : loader) {
      if (most_steps-- == 0) pause();
      take_step(x, labels);
      schedule.step();
      average.update();
      if (++step % 2 != 0) continue;
      say("saving");
      checkpoint.save(step);
      say("saved");
      if (step == total_steps) break;
    }
  }
}

}  // namespace

CHILD_CASE("trains") { train(total_steps); }
CHILD_CASE("trains a little") { train(total_steps / 100 - 2); }

DEVICE_TEST("kill: a run that is killed a hundred times ends with the checkpoint of one that was not") {
  const Scratch scratch;
  const auto start = std::chrono::steady_clock::now();
  Child undisturbed("trains", scratch.path("undisturbed"));
  undisturbed.wait_for("saved");
  const auto warm = std::chrono::steady_clock::now();
  REQUIRE_MESSAGE(undisturbed.finish() == 0, undisturbed.output);
  const auto end = std::chrono::steady_clock::now();

  std::mt19937 random(1);
  int while_saving = 0;
  for (int kill = 0; kill < 100; ++kill) {
    Child child("trains a little", scratch.path("killed"));
    // One kill in five hits the start, with its restore.
    const bool is_early = kill % 5 == 0;
    REQUIRE_MESSAGE(child.wait_for(is_early ? "starting" : "saving"), child.output);
    std::this_thread::sleep_for((is_early ? (warm - start) / 4 : (end - warm) / 150) * (random() / 0x1p32));
    child.kill();
    REQUIRE_MESSAGE(child.finish() == 128 + 9, child.output);
    while_saving += child.output.ends_with("saving\n") ? 1 : 0;
  }
  const std::string reached = io::Reader(scratch.path("killed")).metadata().at("reel.step");
  Child last("trains", scratch.path("killed"));
  REQUIRE_MESSAGE(last.finish() == 0, last.output);

  fmt::print("{} of 100 kills came during a save; the last left step {} of {}; {} temporary files remain\n",
             while_saving, reached, total_steps, scratch.count_files() - 2);
  CHECK(while_saving >= 10);
  CHECK(bool(scratch.read("killed") == scratch.read("undisturbed")));
}

}  // namespace reel::testing
