#include <reel/reel.h>

#include <algorithm>
#include <random>

#include "replays.h"

using namespace reel;

namespace {

/// A random program over tensors that broadcast to [4, 6, 8]. Returns some of its values, and the weights' gradients.
std::vector<Tensor> random_program(unsigned seed, const std::vector<Tensor>& weights, const Tensor& state) {
  std::mt19937 random(seed);
  std::vector<Tensor> values = weights;
  values.push_back(state.clone());
  for (int step = 0; step < 14; ++step) {
    const Tensor a = values[values.size() - 1 - random() % 3];
    const Tensor b = values[random() % values.size()];
    const Tensor whole = a.expand({4, 6, 8});
    const int64_t dim = random() % 3;
    const std::function<Tensor()> moves[] = {
        [&] { return a + b; },
        [&] { return a * b.tanh(); },
        [&] { return (a - b).relu_().mul(0.5); },
        [&] { return whole.mean(dim, {.keepdim = true}); },
        [&] { return whole.amax({0, 2}, {.keepdim = true}) * 0.5; },
        [&] { return whole.softmax(dim); },
        [&] { return dropout(whole); },
        [&] { return layer_norm(whole + weights[0], {8}, weights[1], {}); },
        [&] { return batch_norm(whole + weights[0], {}, {}, {}, {}, {.training = true}); },
        [&] { return whole.transpose(0, 2).contiguous().sin().transpose(0, 2); },
        [&] { return whole.reshape({24, 8}).sigmoid().reshape({4, 6, 8}); },
        [&] { return whole.narrow(dim, 1, 1).cos(); },
        [&] { return whole.matmul(weights[0][0].t()).sum(2, {.keepdim = true}).tanh(); },
        [&] { return whole.matmul(weights[0].flatten(0, 1).narrow(0, 0, 8)).relu() * 0.25; },
        [&] {
          const Tensor rows = weights[0].flatten(0, 1);
          const Tensor left = whole.matmul(rows.narrow(0, 0, 8).narrow(1, 0, 4));
          return cat({left, (whole + b).matmul(rows.narrow(0, 8, 4).t())}, 2).tanh();
        },
        [&] { return max_pool2d(relu(whole + b), 3, {.stride = 1, .padding = 1}); },
        [&] { return local_response_norm(relu(whole * b), 3).sigmoid(); },
        [&] { return relu(conv1d(whole, weights[2].expand({6, 6}).unsqueeze(2))) * 0.25; },
        [&] { return cross_entropy(whole.reshape({24, 8}), arange(24) % 8) * a; },
        [&] {
          Tensor copy = whole.clone();
          copy.narrow(dim, 0, 2).add_(b.mean());
          return copy;
        },
        [&] {
          state.mul_(0.5).add_(whole.detach());
          return a + state.clone();
        }};
    values.push_back(moves[random() % std::size(moves)]());
  }
  const Tensor loss = values.back().sum() + values[random() % values.size()].square().mean() + weights[0].mean();
  std::vector<Tensor> results = autograd::grad({loss}, weights, {.allow_unused = true});
  results.push_back(values[random() % values.size()]);
  return results;
}

}  // namespace

DEVICE_TEST("random programs give the same results and gradients fused and unfused") {
  int64_t launches[2] = {};
  for (unsigned seed = 0; seed < (default_device().is_cuda() ? 32 : 400); ++seed) {
    if (!testing::is_mine(seed)) continue;
    INFO("program ", seed);
    std::vector<Tensor> outcomes[2];
    for (const bool fuse : {false, true}) {
      manual_seed(seed);
      std::vector<Tensor> weights;
      for (const Shape& shape : {Shape{4, 6, 8}, Shape{8}, Shape{6, 1}})
        weights.push_back(randn(shape, {.dtype = float64, .requires_grad = true}));
      const Tensor state = randn({4, 6, 8}, {.dtype = float64});
      auto step = capture([&] { return random_program(seed, weights, state); }, {.fuse = fuse});
      for (int call = 0; call < 4; ++call) outcomes[fuse] = step();
      outcomes[fuse].push_back(state.clone());
      REQUIRE(step.replays() == 2);
      const detail::Program program = testing::program_of([&] { return random_program(seed, weights, state); }, fuse);
      launches[fuse] += std::ssize(program.nodes);

      detail::Cores cores;
      const std::string text = to_text(program, {.shows_ops = false, .cores = &cores});
      CHECK_EQ(to_text(parse_program(text, cores), {.shows_ops = false}), text);
    }
    for (size_t i = 0; i < outcomes[0].size(); ++i) CHECK_CLOSE(outcomes[1][i], outcomes[0][i], 1e-9);
  }
  CHECK(launches[1] < launches[0] * 2 / 3);
}

DEVICE_TEST("batch norm, add and ReLU become one launch in each direction, and round as they did") {
  const Tensor x = randn({16, 32, 24, 24}, {.dtype = bfloat16}).contiguous(channels_last).requires_grad_();
  const Tensor weight = randn({32}, {.requires_grad = true});
  const auto block = [&](const Tensor& skip, const Tensor& gradient) {
    Tensor y = batch_norm(x, {}, {}, weight, {}, {.training = true});
    y += skip;
    std::vector<Tensor> results = autograd::grad({y.relu_()}, {x, weight}, {.grad_outputs = {gradient}});
    results.push_back(y);
    return results;
  };
  auto fast = capture(block);
  const Tensor skip = randn_like(x);
  const Tensor gradient = randn_like(x);
  for (int call = 0; call < 2; ++call) fast(skip, gradient);
  const std::vector<Tensor> fused = fast(skip, gradient);
  const std::vector<Tensor> eager = block(skip, gradient);
  for (size_t i = 0; i < eager.size(); ++i) CHECK_CLOSE(fused[i], eager[i], 1e-3);
  const detail::Program program = testing::program_of([&] { return block(skip, gradient); });
  CHECK_MESSAGE(program.nodes.size() <= 2, to_text(program));
}
