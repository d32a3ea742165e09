// Times norms, losses and activations at the sizes of ResNet-50 and GPT-2. pytorch.py times the same calls in PyTorch.
// Usage: reel-bench-layers [WORD], which runs the cases whose names contain the word.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/ops/activation/activation.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/dropout/dropout.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/norm/norm.h"
#include "reel/ops/random/random.h"

using namespace reel;

namespace {

/// A layer of the input, and of a weight and a bias that have the size of its dimension 1.
using Layer = std::function<Tensor(const Tensor& x, const Tensor& weight, const Tensor& bias)>;

struct Case {
  std::string name;
  Shape shape;
  DType dtype;
  MemoryFormat format;
  Layer layer;
};

/// The best of three rounds.
double microseconds(const std::function<void()>& action) {
  constexpr int calls = 10;
  action();
  std::vector<double> rounds;
  for (int round = 0; round < 3; ++round) {
    synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) action();
    synchronize();
    rounds.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  return *std::min_element(rounds.begin(), rounds.end()) / calls;
}

void report(const Case& timed) {
  const Tensor x = randn(timed.shape, {.dtype = timed.dtype, .requires_grad = true, .memory_format = timed.format});
  const Tensor weight = ones({x.size(1)}, {.requires_grad = true});
  const Tensor bias = zeros({x.size(1)}, {.requires_grad = true});
  const auto forward = [&] {
    const Autocast autocast(bfloat16, {.enabled = timed.dtype == bfloat16});
    return timed.layer(x, weight, bias);
  };
  const Tensor y = forward();
  const autograd::GradOptions options{.grad_outputs = {randn_like(y)}, .retain_graph = true, .allow_unused = true};
  const double there = microseconds([&] { (void)forward(); });
  const double back = microseconds([&] { (void)autograd::grad({y}, {x, weight, bias}, options); });
  fmt::print("{:<14} {:<20} {:<9} {:<5} forward {:7.1f} us  backward {:7.1f} us\n", timed.name, timed.shape,
             timed.dtype, timed.format == channels_last ? "NHWC" : "", there, back);
}

Layer batch_norm_of(int64_t channels) {
  return [mean = zeros({channels}), variance = ones({channels})](const Tensor& x, const Tensor& weight,
                                                                 const Tensor& bias) {
    return batch_norm(x, mean, variance, weight, bias, {.training = true});
  };
}

std::vector<Case> cases() {
  std::vector<Case> all;
  for (const Shape& shape :
       {Shape{256, 64, 56, 56}, Shape{256, 256, 56, 56}, Shape{256, 512, 28, 28}, Shape{256, 256, 14, 14},
        Shape{256, 1024, 14, 14}, Shape{256, 512, 7, 7}, Shape{128, 160, 32, 32}}) {
    all.push_back({"batch_norm", shape, bfloat16, channels_last, batch_norm_of(shape[1])});
  }
  using In = const Tensor&;
  const auto add = [&](const char* name, const Shape& shape, DType dtype, Layer layer) {
    all.push_back({name, shape, dtype, contiguous_format, std::move(layer)});
  };
  add("batch_norm", {64, 256, 56, 56}, float32, batch_norm_of(256));
  add("group_norm", {32, 256, 64, 64}, float32,
      [](In x, In weight, In bias) { return group_norm(x, 32, weight, bias); });
  add("layer_norm", {8192, 768}, float32, [](In x, In weight, In bias) { return layer_norm(x, {768}, weight, bias); });
  add("cross_entropy", {8192, 50304}, bfloat16,
      [labels = randint(50304, {8192})](In x, In, In) { return cross_entropy(x, labels); });
  add("log_softmax", {32768, 1024}, float32, [](In x, In, In) { return x.log_softmax(1); });
  add("gelu", {8192, 3072}, bfloat16, [](In x, In, In) { return gelu(x, {.approximate = "tanh"}); });
  add("dropout", {16384, 1536}, bfloat16, [](In x, In, In) { return dropout(x); });
  return all;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    for (const Case& timed : cases()) {
      if (argc < 2 || timed.name.find(argv[1]) != std::string::npos) report(timed);
    }
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
