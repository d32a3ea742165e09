#include "scaling.h"

#include <malloc.h>
#include <reel/reel.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "step.h"

namespace reel::bench {
namespace {

constexpr int64_t batch = 16;
constexpr int64_t width = 64;

/// The heap, and the tensors on a GPU. Memory that the allocator only caches does not count.
int64_t bytes_in_use() {
  const MemoryStats host = memory_stats("cpu");
  const auto heap = static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd) - (host.reserved - host.allocated);
  return heap + (default_device().is_cuda() ? memory_stats().allocated : 0);
}

void measure(std::string_view name, int64_t shortest, const std::function<Tensor(int64_t length)>& forward) {
  for (int64_t length = shortest; length <= 100 * shortest; length *= 10) {
    double best = INFINITY;
    for (int round = 0; round < 4; ++round)
      best = std::min(best, milliseconds([&] { forward(length).sum().backward(); }, 1));
    const int64_t before = bytes_in_use();
    const Tensor result = forward(length);
    fmt::print(R"({{"workload": "{}", "length": {}, "ms": {:.2f}, "tape_mib": {:.2f}}})"
               "\n",
               name, length, best, static_cast<double>(bytes_in_use() - before) / (1 << 20));
    std::fflush(stdout);
  }
}

Tensor sequence(int64_t length) { return randn({length, batch, width}, {.requires_grad = true}); }

/// Times the call of a captured step in which it is compiled.
void measure_compiling(std::string_view name, const std::function<Tensor(const Tensor& state, const Tensor& x)>& cell) {
  for (const int64_t length : {32, 320, 3200}) {
    const Tensor x = sequence(length);
    double best = INFINITY;
    for (int round = 0; round < (length < 1000 ? 3 : 1); ++round) {
      auto step = capture([&] {
        x.set_grad({});
        std::vector<Tensor> states{zeros({batch, width})};
        for (int64_t t = 0; t < length; ++t) states.push_back(cell(states.back(), x[t]));
        stack(states).square().sum().backward();
      });
      for (int call = 0; call < 2; ++call) step();
      best = std::min(best, milliseconds([&] { step(); }, 1));
    }
    fmt::print(R"({{"workload": "{}", "length": {}, "ms": {:.2f}}})"
               "\n",
               name, length, best);
    std::fflush(stdout);
  }
}

}  // namespace

void measure_scaling() {
  const Tensor weight = randn({16}, {.requires_grad = true});
  measure("chain", 5'000, [&](int64_t length) {
    Tensor y = ones({16});
    for (int64_t i = 0; i < length; ++i) y = tanh(y * weight + 1);
    return y;
  });

  nn::LSTM lstm(width, width);
  measure("lstm", 100, [&](int64_t length) { return lstm(sequence(length)).output; });

  // Each index has a gradient of the whole sequence's shape, which makes this loop quadratic if that gradient is
  // materialised.
  nn::GRUCell cell(width, width);
  measure("cell_loop", 100, [&](int64_t length) {
    const Tensor x = sequence(length) * 2;
    Tensor states = zeros_like(x);
    Tensor state;
    for (int64_t t = 0; t < length; ++t) states[t].copy_(state = cell(x[t], state));
    return states;
  });

  const Tensor decay = randn({width}, {.requires_grad = true});
  measure_compiling("compile_decay", [&](const Tensor& state, const Tensor& x) { return state * decay.sigmoid() + x; });
  measure_compiling("compile_cell", [&](const Tensor& state, const Tensor& x) { return cell(x, state); });
}

}  // namespace reel::bench
