#include <reel/reel.h>

#include <future>
#include <latch>

#include "support/testing.h"

// The `threads` preset runs these under ThreadSanitizer.
namespace reel::testing {
namespace {

constexpr int thread_count = 4;

/// One layer of each family that keeps something between calls.
struct Reader : nn::Module {
  nn::Embedding& embedding = child("embedding", nn::Embedding(10, 8));
  nn::Sequential& local = child("local", nn::Sequential{nn::Conv1d(8, 8, 3, {.padding = 1}), nn::BatchNorm1d(8),
                                                        nn::GELU(), nn::MaxPool1d(2), nn::Dropout({.p = 0.25})});
  nn::LSTM& lstm = child("lstm", nn::LSTM(8, 8));
  nn::TransformerEncoderLayer& attention =
      child("attention", nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 8}));
  nn::Linear& head = child("head", nn::Linear(8, 10));

  Tensor forward(const Tensor& tokens) {
    const Tensor steps = local(embedding(tokens).transpose(1, 2)).permute({2, 0, 1});
    return head(attention(lstm(steps).output).mean(0));
  }
};

/// Starts all threads at once, so that they also meet in whatever is set up on first use.
template <class Work>
auto on_threads(const Work& work) {
  std::latch start(thread_count);
  std::vector<std::future<decltype(work(0))>> running;
  running.reserve(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) {
    running.push_back(std::async(std::launch::async, [&, thread, device = default_device()] {
      const DefaultDevice same_device(device);
      start.arrive_and_wait();
      return work(thread);
    }));
  }
  std::vector<decltype(work(0))> results;
  results.reserve(thread_count);
  for (auto& each : running) results.push_back(each.get());
  return results;
}

/// Runs `work` on all threads together and then alone, and wants the same results.
template <class Work>
void check_same_as_alone(const Work& work) {
  use_deterministic_algorithms(true);
  const std::vector<Tensor> together = on_threads(work);
  for (int thread = 0; thread < thread_count; ++thread) CHECK_CLOSE(together[thread], work(thread), 0);
}

Tensor tokens_for(int seed) { return randint(10, {3, 6}, {.generator = Generator(seed)}); }

}  // namespace

DEVICE_TEST("threads train a model each, eagerly and captured, from loaders with workers") {
  check_same_as_alone([](int thread) {
    const DefaultGenerator own_stream(Generator(thread + 1));
    Reader model;
    optim::AdamW optimizer(model.parameters());
    data::DataLoader loader(data::TensorDataset(randint(10, {15, 6}), randint(10, {15})),
                            {.batch_size = 3, .shuffle = true, .num_workers = thread / 2});
    const auto train = [&](const Tensor& tokens, const Tensor& labels) {
      optimizer.zero_grad();
      cross_entropy(model.forward(tokens), labels).backward();
      nn::clip_grad_norm_(model.parameters(), 1);
      optimizer.step();
    };
    // Unfused, since building an LSTM on another thread invalidates all recordings, and the next steps are then eager.
    auto step = capture(train, {.max_recordings = thread % 2, .fuse = false});
    for (const auto& [tokens, labels] : loader) step(tokens, labels);
    return model.embedding.weight.detach();
  });
}

DEVICE_TEST("threads run inference on one model, in any mode") {
  Reader model;
  model.eval();
  check_same_as_alone([&](int thread) {
    const GradMode mode(thread % 2 == 0);
    const Autocast autocast(bfloat16, {.enabled = thread >= 2});
    Tensor total = zeros({3, 10});
    for (int i = 0; i < 4; ++i) total = total + model.forward(tokens_for(thread * 4 + i));
    return total;
  });
}

DEVICE_TEST("threads replay inference on one model, through a captured step each or a shared one") {
  Reader model;
  model.eval();
  const auto infer = [&](const Tensor& tokens) { return model.forward(tokens); };
  auto shared = capture(infer, {.fuse = false});
  check_same_as_alone([&](int thread) {
    const NoGrad no_grad;
    auto own = capture(infer, {.fuse = false});
    Tensor total = zeros({3, 10});
    for (int i = 0; i < 4; ++i) total += own(tokens_for(thread)) * shared(tokens_for(thread * 4 + i));
    return total + static_cast<double>(shared.recordings() + (shared.replays() > 0) + shared.describe().empty());
  });
}

DEVICE_TEST("threads take gradients through one model with autograd::grad") {
  Reader model;
  model.eval();
  check_same_as_alone([&](int thread) {
    return autograd::grad({model.forward(tokens_for(thread)).square().sum()}, {model.embedding.weight})[0];
  });
}

DEVICE_TEST("grad mode and autocast belong to their thread") {
  const Tensor weight = ones({2, 2}, {.requires_grad = true});
  const NoGrad here;
  const Autocast here_too(float16);
  std::latch all_set(thread_count);
  const std::vector<Tensor> products = on_threads([&](int thread) {
    std::optional<NoGrad> no_grad;
    std::optional<Autocast> autocast;
    if (thread % 2 == 1) no_grad.emplace();
    if (thread >= 2) autocast.emplace(bfloat16);
    all_set.arrive_and_wait();
    return matmul(weight, weight);
  });
  for (int thread = 0; thread < thread_count; ++thread) {
    CHECK_EQ(products[thread].requires_grad(), thread % 2 == 0);
    CHECK(products[thread].dtype() == (thread >= 2 ? bfloat16 : float32));
  }
  CHECK(!is_grad_enabled());
  CHECK(matmul(weight, weight).dtype() == float16);
}

TEST_CASE("an error inside a parallel op reaches the thread that called it, and no other") {
  const std::vector<std::string> messages = on_threads([](int thread) -> std::string {
    const Tensor index = zeros({1 << 18}, {.dtype = int64});
    index[-1].fill_(thread % 2 * (100 + thread));
    try {
      return to_string(gather(ones({4}), 0, index).sum());
    } catch (const Error& error) {
      return error.what();
    }
  });
  for (int thread = 0; thread < thread_count; ++thread)
    CHECK(messages[thread].find(thread % 2 == 0 ? "262144" : fmt::format("index {}", 100 + thread)) !=
          std::string::npos);
}

}  // namespace reel::testing
