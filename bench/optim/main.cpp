// Times optimizer steps and gradient clipping on their own. pytorch.py times the same calls in PyTorch.
#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "reel/nn/clip.h"
#include "reel/ops/random/random.h"
#include "reel/optim/optimizers.h"

using namespace reel;

namespace {

/// Prints the wall time of a call, host and device together, as the best of three rounds.
void report(const char* model, const char* what, int calls, const std::function<void()>& call) {
  call();
  double best = 1e300;
  for (int round = 0; round < 3; ++round) {
    synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    synchronize();
    best = std::min(best, std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  fmt::print("{:<5} {:<6} {:8.1f} us\n", model, what, best / calls);
}

void time_model(const char* model, const std::vector<int64_t>& sizes, int calls) {
  std::vector<Tensor> parameters;
  for (const int64_t size : sizes)
    parameters.emplace_back(randn({size}, {.requires_grad = true})).set_grad(randn({size}));
  optim::AdamW adamw(parameters);
  optim::SGD sgd(parameters, {.momentum = 0.9, .weight_decay = 1e-4});
  report(model, "AdamW", calls, [&] { adamw.step(); });
  report(model, "SGD", calls, [&] { sgd.step(); });
  double max_norm = 1;  // falls, so that every call has to scale
  report(model, "clip", calls, [&] { nn::clip_grad_norm_(parameters, max_norm *= 0.999); });
}

}  // namespace

int main() {
  time_model("mlp", {784 * 256, 256, 256 * 256, 256, 2560, 10}, 500);
  constexpr int64_t w = 768;
  std::vector<int64_t> gpt2{50304 * w, 1024 * w, w, w};
  for (int block = 0; block < 12; ++block) {
    gpt2.insert(gpt2.end(), {w, w, 3 * w * w, 3 * w, w * w, w, w, w, 4 * w * w, 4 * w, 4 * w * w, w});
  }
  time_model("gpt2", gpt2, 10);
}
