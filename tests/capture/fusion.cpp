#include <reel/reel.h>

#include <algorithm>
#include <random>

#include "replays.h"

using namespace reel;

namespace {

/// A random program over tensors that broadcast to `state`. Returns some of its values, and the weights' gradients.
std::vector<Tensor> random_program(unsigned seed, const std::vector<Tensor>& weights, const Tensor& state) {
  std::mt19937 random(seed);
  const Shape& shape = state.shape();
  const int64_t count = shape[0] * shape[1];
  const int64_t width = shape[2];
  std::vector<Tensor> values = weights;
  values.push_back(state.clone());
  for (int step = 0; step < 14; ++step) {
    const Tensor a = values[values.size() - 1 - random() % 3];
    const Tensor b = values[random() % values.size()];
    const Tensor whole = a.expand(shape);
    const int64_t dim = random() % 3;
    const std::function<Tensor()> moves[] = {
        [&] { return a + b; },
        [&] { return a * b.tanh(); },
        [&] { return (a - b).relu_().mul(0.5); },
        [&] { return whole.mean(dim, {.keepdim = true}); },
        [&] { return whole.amax({0, 2}, {.keepdim = true}) * 0.5; },
        [&] { return whole.softmax(dim); },
        [&] { return dropout(whole); },
        [&] { return layer_norm(whole + weights[0], {width}, weights[1], {}); },
        [&] { return batch_norm(whole + weights[0], {}, {}, {}, {}, {.training = true}); },
        [&] { return whole.transpose(0, 2).contiguous().sin().transpose(0, 2); },
        [&] { return whole.reshape({count, width}).sigmoid().reshape(shape); },
        [&] { return whole.narrow(dim, 1, 1).cos(); },
        [&] { return whole.matmul(weights[0][0].t()).sum(2, {.keepdim = true}).tanh(); },
        [&] { return whole.matmul(weights[0].flatten(0, 1).narrow(0, 0, width)).relu() * 0.25; },
        [&] {
          const Tensor rows = weights[0].flatten(0, 1);
          const Tensor left = whole.matmul(rows.narrow(0, 0, width).narrow(1, 0, width - 4));
          return cat({left, (whole + b).matmul(rows.narrow(0, width, 4).t())}, 2).tanh();
        },
        [&] {
          const Tensor even = (whole + b).narrow(2, 0, width / 2 * 2).chunk(2, 2)[0] * 2;
          const std::vector<Tensor> halves = cat({even.sin(), even.cos()}, 2).chunk(2, 2);
          return (cat({-halves[1], halves[0]}, 2) * cat({even, even}, 2)).sum(2, {.keepdim = true}) * 0.25;
        },
        [&] { return max_pool2d(relu(whole + b), 3, {.stride = 1, .padding = 1}); },
        [&] { return local_response_norm(relu(whole * b), 3).sigmoid(); },
        [&] { return relu(conv1d(whole, weights[2].expand({shape[1], shape[1]}).unsqueeze(2))) * 0.25; },
        [&] { return cross_entropy(whole.reshape({count, width}), arange(count) % width) * a; },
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

std::vector<Tensor> random_weights(const Shape& shape) {
  std::vector<Tensor> weights;
  for (const Shape& each : {shape, Shape{shape[2]}, Shape{shape[1], 1}})
    weights.push_back(randn(each, {.dtype = float64, .requires_grad = true}));
  return weights;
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
      const std::vector<Tensor> weights = random_weights({4, 6, 8});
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

DEVICE_TEST("random programs give the same results at sizes that they were not fused for") {
  int64_t compilations = 0;
  int64_t replays = 0;
  for (unsigned seed = 0; seed < (default_device().is_cuda() ? 8 : 150); ++seed) {
    if (!testing::is_mine(seed)) continue;
    std::mt19937 random(seed);
    std::vector<Tensor> weights;
    auto step = capture([&](const Tensor& state) { return random_program(seed, weights, state); });
    for (int call = 0; call < 8; ++call) {
      const auto between = [&](int64_t low, int64_t high) {
        return low + static_cast<int64_t>(random() % (high - low + 1));
      };
      const Tensor state = randn({between(4, 7), between(4, 7), between(6, 9)}, {.dtype = float64});
      INFO("program ", seed, " at ", fmt::format("{}", state.shape()));
      weights = random_weights(state.shape());
      const Tensor eager_state = state.clone();
      manual_seed(call);
      const std::vector<Tensor> eager = random_program(seed, weights, eager_state);
      manual_seed(call);
      const std::vector<Tensor> captured = step(state);
      for (size_t i = 0; i < eager.size(); ++i) CHECK_CLOSE(captured[i], eager[i], 1e-9);
      CHECK_CLOSE(state, eager_state, 1e-9);
    }
    replays += step.replays();
    compilations += testing::compilations_of(step);
  }
  // Such small sizes often coincide, which calls for another program, so the share shows only over many seeds.
  CHECK((default_device().is_cuda() ? replays > 0 : compilations < replays * 2 / 3));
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
