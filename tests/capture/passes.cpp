#include <reel/reel.h>

#include "support/launch_checks.h"
#include "support/testing.h"

using namespace reel;

namespace {

using Results = std::vector<Tensor>;

/// Checks a replay against an eager call, and returns the list of its launches.
std::string replayed_launches(const std::function<Results()>& body, double tolerance) {
  auto fast = capture(body);
  for (int call = 0; call < 3; ++call) fast();
  const Results replayed = fast();
  REQUIRE(fast.replays() == 2);
  const Results eager = body();
  INFO(fast.describe());
  for (size_t i = 0; i < eager.size(); ++i) CHECK_CLOSE(replayed[i], eager[i], tolerance);
  if (default_device().is_cpu()) {
    const testing::CompileCheck compiles;
    fast();
  }
  return fast.describe();
}

#define CHECK_HAS(text, part) CHECK_MESSAGE((text).find(part) != std::string::npos, text)
#define CHECK_LACKS(text, part) CHECK_MESSAGE((text).find(part) == std::string::npos, text)

Tensor images(const Shape& shape, DType dtype, MemoryFormat format = channels_last) {
  return randn(shape, {.dtype = dtype}).contiguous(format).requires_grad_();
}

/// `y`, and the gradients of `inputs` for a fixed gradient of it.
Results with_gradients(const Tensor& y, const Results& inputs, const Tensor& gradient) {
  Results results = autograd::grad({y}, inputs, {.grad_outputs = {gradient}});
  results.push_back(y);
  return results;
}

double temporaries_mib(const std::string& description) {
  return std::stod(description.substr(description.find(", ") + 2));
}

/// A model that is trained under Autocast, by a step that may be captured.
struct Training {
  Training(bool fuse, DType dtype)
      : step(capture(std::function([this, dtype](const Tensor& x) {
                       optimizer.zero_grad();
                       const Autocast autocast(dtype);
                       const Tensor loss = model(x + embedding(arange(x.size(0)), table.to(dtype))).square().mean();
                       scaler.scale(loss).backward();
                       scaler.step(optimizer);
                       scaler.update();
                       return loss;
                     }),
                     {.fuse = fuse})) {}

  nn::Sequential model{nn::Linear(33, 64), nn::Tanh(), nn::Linear(64, 5)};
  /// The CPU multiplies half types in float32, so only this is read in a half type there.
  Tensor table = randn({8, 33}, {.requires_grad = true});
  optim::SGD optimizer{{table, model.parameters()[0], model.parameters()[1], model.parameters()[2]}, {.lr = 0.5}};
  GradScaler scaler{{.init_scale = 4}};
  Captured<std::function<Tensor(const Tensor&)>> step;
};

}  // namespace

DEVICE_TEST("ReLU and GELU move into a matrix product") {
  use_deterministic_algorithms(true);  // It takes the one kernel without timing.
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor x = randn({96, 64}, {.dtype = dtype, .requires_grad = true});
    const Tensor weight = randn({128, 64}, {.dtype = dtype}).div(8).requires_grad_();
    const Tensor gradient = randn({96, 128}, {.dtype = dtype});
    const double tolerance = dtype == float32 ? 1e-5 : 1e-2;
    for (const Tensor& bias : {Tensor(), randn({128}, {.dtype = dtype})}) {
      const std::string launches = replayed_launches(
          [&] { return with_gradients(relu(linear(x, weight, bias)), {x, weight}, gradient); }, tolerance);
      const auto smooth = [&] { return gelu(linear(x, weight, bias), {.approximate = "tanh"}); };
      const std::string training =
          replayed_launches([&] { return with_gradients(smooth(), {x, weight}, gradient); }, tolerance);
      const std::string inference = replayed_launches([&] { return Results{smooth()}; }, tolerance);
      // The CPU multiplies half types in float32, so there the activation joins the cast.
      if (dtype == float32 || default_device().is_cuda()) CHECK_HAS(launches, "gemm + relu");
      if (dtype == float32) CHECK_LACKS(training, "gemm + gelu");
      if (dtype == float32 || default_device().is_cpu()) continue;
      CHECK_HAS(training, "gemm + gelu");
      CHECK_HAS(inference, "gemm + gelu");
      CHECK_LACKS(replayed_launches([&] { return Results{gelu(linear(x, weight, bias))}; }, tolerance), "gemm + gelu");
    }
  }
}

DEVICE_TEST("ReLU moves into a convolution, and its gradient into those of LRN and of a pool") {
  use_deterministic_algorithms(true);  // It takes the one kernel without timing.
  for (const MemoryFormat format : {channels_last, contiguous_format}) {
    const Tensor x = images({4, 8, 13, 13}, float32, format);
    const Tensor first = randn({16, 8, 3, 3}).div(8).contiguous(format).requires_grad_();
    const Tensor second = randn({12, 16, 1, 1}).div(4).requires_grad_();
    const Tensor bias = randn({16}, {.requires_grad = true});
    const Tensor gradient = randn({4, 12, 5, 5}).contiguous(format);
    const std::string launches = replayed_launches(
        [&] {
          const Tensor normalized = local_response_norm(relu(conv2d(x, first, bias)), 5, {.alpha = 0.5});
          const Tensor y = max_pool2d(relu(conv2d(normalized, second)), 3, {.stride = 2}).tanh();
          return with_gradients(y, {x, first, second, bias}, gradient);
        },
        1e-4);
    for (const char* fused : {"conv_forward + relu", "max_pool + tanh", "max_pool_backward + relu_backward",
                              "local_response_norm + relu_backward"}) {
      CHECK_HAS(launches, fused);
    }
  }
}

DEVICE_TEST("an activation in an epilogue passes NaN on") {
  use_deterministic_algorithms(true);  // It takes the one kernel without timing.
  gpu::allow_tf32(true);
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor x = full({32, 64, 16, 16}, NAN, {.dtype = dtype}).contiguous(channels_last);
    const Tensor weight = randn({64, 64, 1, 1}, {.dtype = dtype});
    const Tensor bias = randn({64}, {.dtype = dtype});
    auto step = capture([&] {
      return Results{relu(conv2d(x, weight, bias)), relu(linear(x.permute({0, 2, 3, 1}), weight.flatten(1), bias))};
    });
    for (int call = 0; call < 3; ++call) {
      for (const Tensor& y : step()) CHECK(y.isnan().all().item<bool>());
    }
  }
}

DEVICE_TEST("a residual block keeps its ReLU's mask as bits, and goes back in one expression") {
  for (const auto& [channels, size, format, has_bits] :
       {std::tuple(32, 24, channels_last, true), {6, 28, contiguous_format, true}, {12, 7, channels_last, false}}) {
    for (const DType dtype : {bfloat16, float32}) {
      const Tensor x = images({16, channels, size, size}, dtype, format);
      const Tensor skip = images(x.shape(), dtype, format);
      const Tensor weight = randn({channels}, {.requires_grad = true});
      const Tensor gradient = randn_like(x);
      const Tensor other_gradient = randn_like(x);
      const std::string launches = replayed_launches(
          [&] {
            const Tensor y = relu(batch_norm(x, {}, {}, weight, {}, {.training = true}) + skip);
            const Tensor flipped = y.flip(0);  // It keeps the two directions apart, as a convolution would.
            Results results =
                autograd::grad({y, flipped}, {x, skip, weight}, {.grad_outputs = {gradient, other_gradient}});
            results.insert(results.end(), {y, flipped});
            return results;
          },
          dtype == float32 ? 1e-5 : 5e-3);
      CHECK_MESSAGE((launches.find("batch_norm + add + relu + mask") != std::string::npos) == has_bits, launches);
      CHECK_HAS(launches, "add + relu_backward + batch_norm_backward");
    }
  }
}

DEVICE_TEST("an addition joins the batch norm that follows it") {
  const Tensor a = randn({16, 32, 24, 24}).add(1000).contiguous(channels_last);
  const Tensor b = randn_like(a);
  const std::string launches = replayed_launches(
      [&] {
        const Tensor sum = a + b;
        return Results{sum, batch_norm(sum, {}, {}, {}, {}, {.training = true})};
      },
      1e-3);
  CHECK_HAS(launches, ": 1 launches");
}

DEVICE_TEST("cross-entropy finds its gradient in the same kernel, and writes it over the logits") {
  for (const int64_t classes : {10, 20'000}) {
    const Tensor x = randn({64, 8}, {.requires_grad = true});
    const Tensor weight = randn({classes, 8});
    const Tensor labels = randint(classes, {64});
    labels.narrow(0, 0, 5).fill_(-100);
    const std::string launches = replayed_launches(
        [&] {
          const Tensor loss = cross_entropy(linear(x, weight), labels, {.label_smoothing = classes == 10 ? 0.1 : 0});
          return Results{loss, autograd::grad({loss}, {x})[0]};
        },
        1e-5);
    CHECK_HAS(launches, "cross_entropy + fill + cross_entropy_backward");
    if (default_device().is_cpu()) CHECK(temporaries_mib(launches) < 0.1 + 64.0 * classes * 4 / (1 << 20));
  }
}

DEVICE_TEST("the optimizer writes the next step's low-precision weights, which follow every other change too") {
  for (const DType dtype : {bfloat16, float16}) {
    std::vector<Tensor> outcomes[2];
    for (const bool fuse : {false, true}) {
      manual_seed(1);
      Training run(fuse, dtype);
      const auto train = [&](int64_t batch, int steps) {
        for (int i = 0; i < steps; ++i) outcomes[fuse].push_back(run.step(randn({batch, 33})));
      };
      train(8, 5);
      for (const Tensor& weight : {run.table, run.model.parameters()[0]}) weight.detach().mul_(3);
      train(8, 1);
      train(4, 3);
      train(8, 1);
      run.step(full({8, 33}, INFINITY));  // The scaler skips this one.
      train(8, 1);
      if (!fuse) continue;
      CHECK_HAS(run.step.describe(), "sgd_step + copy");
      CHECK_LACKS(run.step.describe(), fmt::format("  copy {} [8, 33]\n  embedding", dtype));
    }
    CHECK_CLOSE(stack(outcomes[1]), stack(outcomes[0]), 2e-3);
  }
}

TEST_CASE("a weight that is written through its address is cast again") {
  Training run(true, bfloat16);
  const Tensor x = randn({8, 33});
  for (int i = 0; i < 4; ++i) run.step(x);
  auto* const address = run.table.data_ptr<float>();
  const testing::CompileCheck compiles;
  CHECK(std::isfinite(run.step(x).item<float>()));
  *address = NAN;
  CHECK(std::isnan(run.step(x).item<float>()));
  CHECK_EQ(run.step.replays(), 3);
}

DEVICE_TEST("temporaries use the memory of gradients that are not written yet") {
  nn::Sequential model;
  for (int layer = 0; layer < 8; ++layer) model.append(nn::Sequential{nn::Linear(1024, 1024), nn::Tanh()});
  const Tensor x = randn({default_device().is_cuda() ? 1024 : 256, 1024});
  const auto body = [&] {
    model.zero_grad();
    model(x).sum().backward();
  };
  body();
  Results expected;
  for (const Tensor& parameter : model.parameters()) expected.push_back(parameter.grad().clone());

  auto step = capture(body);
  for (int call = 0; call < 4; ++call) {
    step();
    for (size_t i = 0; i < expected.size(); ++i)
      CHECK(allclose(model.parameters()[i].grad(), expected[i], {.atol = 1e-3}));
  }
  const double activations_mib = 8.0 * static_cast<double>(x.nbytes()) / (1 << 20);
  if (default_device().is_cpu()) CHECK_MESSAGE(temporaries_mib(step.describe()) < activations_mib / 2, step.describe());
}
