// Gradients that a captured step leaves in bfloat16.
#include <thread>

#include "reel/ops/multi_tensor/primitive.h"
#include "replays.h"

using namespace reel;
using namespace reel::testing;

namespace {

/// A weight of an odd size that is used in bfloat16, and one that is not.
struct Training {
  explicit Training(int64_t count) {
    manual_seed(0);
    parameters = {randn({count}).requires_grad_(), randn({7}).requires_grad_()};
    factors = randn({count}).to(bfloat16);
    optimizer.emplace(optim::SGD(parameters, {.lr = 0.1, .momentum = 0.5}));
  }

  void backward(const Tensor& size) {
    optimizer->zero_grad();
    (((parameters[0].to(bfloat16) * factors).sum().to(float32) + parameters[1].square().sum()) * size).backward();
  }

  Tensor step(const Tensor& size) {
    backward(size);
    Tensor norm = nn::clip_grad_norm_(parameters, 1.0);
    optimizer->step();
    return norm;
  }

  [[nodiscard]] bool is_narrowed() const { return parameters[0].grad().impl().storage->completion != nullptr; }

  std::vector<Tensor> parameters;
  Tensor factors;
  std::optional<optim::SGD> optimizer;
};

constexpr int64_t large = (1 << 22) + 3;

/// On the tensors' device, since they are too long to compare on the host.
double relative_error(const Tensor& got, const Tensor& wanted) {
  const NoGrad no_grad;
  return ((got - wanted).abs().max() / wanted.abs().max()).item<double>();
}

int64_t narrowed_in(const std::function<void()>& body) {
  int64_t count = 0;
  const auto without_results = [&] {
    body();
    return Results{};
  };
  for (const detail::Node& node : program_of(without_results).nodes) {
    if (node.is<detail::MultiTensorPrimitive>())
      count += std::ssize(node.core_as<detail::MultiTensorPrimitive>().narrowed_items);
  }
  return count;
}

}  // namespace

DEVICE_TEST("a narrowed gradient gives the same step, and is widened when it is read") {
  for (const bool frozen : {false, true}) {
    Training eager(large);
    Training captured(large);
    auto fast = capture([&](const Tensor& size) { return captured.step(size); }, {.frozen = frozen});
    Tensor earlier;
    Tensor earlier_wanted;
    for (int call = 0; call < 7; ++call) {
      CAPTURE(call);
      const Tensor size = full({}, call % 3 == 0 ? 0x1p-14 : 1.0);
      const Tensor norm = eager.step(size);
      if (default_device().is_cpu() && call == 3 && !frozen) {
        const CompileCheck compiles;
        CHECK_CLOSE(fast(size), norm, 1e-6);
      } else {
        CHECK_CLOSE(fast(size), norm, 1e-6);
      }
      CHECK_EQ(captured.is_narrowed(), call >= 2);
      CHECK(relative_error(captured.parameters[0], eager.parameters[0]) < 1e-6);
      // The last step's gradient is first read now, after this one has run.
      if (earlier.defined()) CHECK(relative_error(earlier, earlier_wanted) < 1e-6);
      earlier = captured.parameters[0].grad();
      earlier_wanted = eager.parameters[0].grad();
    }
  }
}

DEVICE_TEST("a narrowed gradient is widened for other steps, threads and pointers") {
  Training eager(large);
  Training captured(large);
  const Tensor size = full({}, 0.5);
  auto fast = capture([&] { return captured.step(size); }, {.frozen = true});
  auto largest = capture([&] { return captured.parameters[0].grad().max(); }, {.frozen = true});
  const auto step = [&] {
    eager.step(size);
    fast();
    return eager.parameters[0].grad();
  };
  for (int call = 0; call < 6; ++call) {
    const Tensor wanted = step().max();
    CHECK(relative_error(largest(), wanted) < 1e-6);
  }

  Tensor wanted = step();
  REQUIRE(captured.is_narrowed());
  const Tensor gradient = captured.parameters[0].grad();
  Tensor of_thread;
  std::thread other([&] { of_thread = gradient.clone(); });
  const Tensor own = gradient.clone();
  other.join();
  CHECK(relative_error(own, wanted) < 1e-6);
  CHECK(relative_error(of_thread, own) == 0);

  wanted = step();
  REQUIRE(captured.is_narrowed());
  const Tensor exposed = from_blob(captured.parameters[0].grad().data_ptr(), {large}, {.device = default_device()});
  CHECK(relative_error(exposed, wanted) < 1e-6);
}

DEVICE_TEST("a gradient is narrowed only if it is large, and the step is its last reader") {
  Training training(large);
  const Tensor one = ones({});
  training.step(one);
  const auto narrowed_around_step = [&](const std::function<void()>& before, const std::function<void()>& after) {
    return narrowed_in([&] {
      training.backward(one);
      before();
      training.optimizer->step();
      after();
    });
  };
  const auto nothing = [] {};
  const auto read = [&] { one.copy_(training.parameters[0].grad()[0]); };
  CHECK_EQ(narrowed_around_step(nothing, nothing), 1);
  CHECK_EQ(narrowed_around_step(nothing, [&] { training.optimizer->zero_grad(); }), 1);
  CHECK_EQ(narrowed_around_step(read, nothing), 0);
  CHECK_EQ(narrowed_around_step(nothing, read), 0);
  CHECK_EQ(narrowed_around_step([&] { nn::clip_grad_value_(training.parameters, 0.5); }, nothing), 0);
  CHECK_EQ(narrowed_in([&] { training.backward(one); }), 0);

  Training small(1000);
  small.step(one);
  CHECK_EQ(narrowed_in([&] { small.step(one); }), 0);
}

GPU_TEST("products leave their weights' gradients narrowed") {
  if (gpu::properties().major < 9) return;
  for (const bool float8 : {false, true}) {
    CAPTURE(float8);
    const Tensor x = randn({256, 2048});
    const Tensor weight = (randn({2064, 2048}) / 45).requires_grad_();
    optim::SGD optimizer({weight}, {.lr = 0});
    const auto step = [&] {
      optimizer.zero_grad();
      const Autocast autocast(bfloat16, {.float8 = float8});
      linear(x, weight).square().sum().backward();
      optimizer.step();
    };
    step();
    const Tensor wanted = weight.grad();
    auto fast = capture(step);
    for (int call = 0; call < 5; ++call) fast();
    CHECK(weight.grad().impl().storage->completion != nullptr);
    CHECK((weight.grad() - wanted).abs().le(wanted.abs() * 0x1p-8 + 0.05).all().item<bool>());
  }
}
