#include <malloc.h>
#include <reel/reel.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>

#include "support/testing.h"

namespace reel::testing {
namespace {

struct Recognizer : nn::Module {
  nn::Embedding& embedding = child("embedding", nn::Embedding(16, 8));
  nn::Sequential& local = child(
      "local", nn::Sequential{nn::Conv1d(8, 8, 3, {.padding = 1}), nn::BatchNorm1d(8), nn::ReLU(), nn::Dropout()});
  nn::GRU& gru = child("gru", nn::GRU(8, 8, {.batch_first = true}));
  nn::Linear& head = child("head", nn::Linear(8, 4));

  Tensor loss(const Tensor& tokens, const Tensor& lengths) {
    const Tensor steps =
        gru(local(embedding(tokens).transpose(1, 2)).transpose(1, 2), {.lengths = lengths}).output.unsqueeze(1);
    const Tensor scores = head(scaled_dot_product_attention(steps, steps, steps, {.is_causal = true}).squeeze(1));
    return ctc_loss(log_softmax(scores, 2).transpose(0, 1), tokens.narrow(1, 0, 1) % 3 + 1, lengths,
                    ones_like(lengths));
  }
};

struct Gauge {
  const char* name;
  int64_t (*read)();
  int64_t slack;  ///< what it may rise by, besides 5%
  std::vector<int64_t> peaks{};
};

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

int64_t files_in(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

}  // namespace

// Every cache is on the heap, so one that grew would show there.
DEVICE_TEST("soak: 100,000 steps with changing batch sizes and lengths leave memory flat") {
  constexpr int parts = 10;
  constexpr int steps_per_part = 10'000;
  std::vector<Gauge> gauges{
      {"resident bytes", resident_bytes, 0},
      {"heap bytes", [] { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); }, 0},
      {"tensor bytes", [] { return memory_stats().allocated; }, 4096},
      {"reserved bytes", [] { return memory_stats().reserved; }, 0},
      {"open files", [] { return files_in("/proc/self/fd"); }, 0},
      {"threads", [] { return files_in("/proc/self/task"); }, 0}};

  Recognizer model;
  optim::AdamW optimizer(model.parameters());
  optim::CosineAnnealingLR schedule(optimizer, parts * steps_per_part);
  auto step = capture([&](const Tensor& tokens, const Tensor& lengths) {
    optimizer.zero_grad();
    const Tensor loss = model.loss(tokens, lengths);
    loss.backward();
    nn::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
    return loss;
  });

  std::mt19937 random(1);
  std::vector<std::pair<int64_t, int64_t>> shapes(64, {128, 32});
  for (int part = 0; part < parts; ++part) {
    for (Gauge& gauge : gauges) gauge.peaks.push_back(0);
    for (int i = 0; i < steps_per_part; ++i) {
      // One step in four has a shape that is replayed. The others draw from a set into which new shapes keep coming.
      if (i % 16 == 0) shapes[random() % shapes.size()] = {2 + random() % 127, 2 + random() % 31};
      const auto [batch, length] = i % 4 == 0 ? std::pair<int64_t, int64_t>(4, 5) : shapes[random() % shapes.size()];
      const Tensor loss = step(randint(16, {batch, length}), randint(1, length + 1, {batch}));
      schedule.step();
      if (i % 50 != 0) continue;
      REQUIRE(isfinite(loss).item<bool>());
      for (Gauge& gauge : gauges) gauge.peaks.back() = std::max(gauge.peaks.back(), gauge.read());
    }
    fmt::print("{} steps:", (part + 1) * steps_per_part);
    for (const Gauge& gauge : gauges)
      fmt::print(" {} {}{}", gauge.peaks.back(), gauge.name, &gauge != &gauges.back() ? "," : "\n");
    std::fflush(stdout);
  }

  CHECK(step.replays() > parts * steps_per_part / 5);
  for (const Gauge& gauge : gauges) {
    const int64_t early = *std::max_element(gauge.peaks.begin(), gauge.peaks.begin() + 2);
    CHECK_MESSAGE(*std::max_element(gauge.peaks.begin() + 2, gauge.peaks.end()) <= early + early / 20 + gauge.slack,
                  gauge.name);
  }
}

}  // namespace reel::testing
