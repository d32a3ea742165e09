// Clipping inside the optimizer's kernel.
#include "reel/ops/multi_tensor/primitive.h"
#include "replays.h"

using namespace reel;
using namespace reel::testing;

namespace {

/// Parameters of odd sizes in two groups, whose gradients are their factors times the step's argument.
struct Training {
  explicit Training(DType dtype) {
    manual_seed(0);
    for (const int64_t count : {5, 1024, 40'003}) {
      parameters.push_back(randn({count}).to(dtype).requires_grad_());
      factors.push_back(randn({count}).to(dtype));
    }
    optimizer.emplace(optim::AdamW({parameters[0], parameters[1]}, {.lr = 0.1}));
    optimizer->add_param_group({parameters[2]}, {.lr = 0.05});
  }

  void backward(const Tensor& size) {
    optimizer->zero_grad();
    Tensor loss = zeros({});
    for (size_t i = 0; i < parameters.size(); ++i) loss = loss + (parameters[i] * factors[i]).sum().to(float32) * size;
    loss.backward();
  }

  std::vector<Tensor> parameters;
  std::vector<Tensor> factors;
  std::optional<optim::AdamW> optimizer;
};

using Clip = std::function<void(Training&)>;

/// Checks replays against eager steps, with large and with small gradients, and with a switch that changes meanwhile.
/// Returns how many launches over several tensors the step has.
int64_t check_steps(DType dtype, const Clip& clip) {
  Training eager(dtype);
  Training captured(dtype);
  const auto step_of = [&clip](Training& training) {
    return [&](const Tensor& size) {
      training.backward(size);
      clip(training);
      training.optimizer->step();
    };
  };
  auto fast = capture(step_of(captured));
  for (int call = 0; call < 10; ++call) {
    CAPTURE(call);
    for (Training* training : {&eager, &captured})
      training->optimizer->param_groups()[1].set("maximize", call >= 5 ? 1 : 0);
    const Tensor size = full({}, call % 2 == 0 ? 1.0 : 0x1p-12);
    step_of(eager)(size);
    if (default_device().is_cpu() && call == 4) {
      const CompileCheck compiles;
      fast(size);
    } else {
      fast(size);
    }
    for (size_t i = 0; i < eager.parameters.size(); ++i) {
      CHECK_CLOSE(captured.parameters[i].grad(), eager.parameters[i].grad(), 1e-6);
      CHECK_CLOSE(captured.parameters[i], eager.parameters[i], dtype == float32 ? 1e-6 : 1e-3);
    }
  }
  CHECK(fast.replays() >= 6);
  const Tensor one = ones({});
  return count_of<detail::MultiTensorPrimitive>(program_of([&] {
    step_of(captured)(one);
    return Results{};
  }));
}

}  // namespace

DEVICE_TEST("a captured optimizer clips its gradients, and leaves them clipped") {
  for (const DType dtype : {float32, bfloat16}) {
    CHECK_EQ(check_steps(dtype, [](Training& each) { nn::clip_grad_norm_(each.parameters, 1.0); }), 2);
    CHECK_EQ(check_steps(dtype, [](Training& each) { nn::clip_grad_value_(each.parameters, 0.5); }), 1);
  }
}

DEVICE_TEST("clipping stays apart if it takes other gradients, or they are read before the step") {
  CHECK_EQ(check_steps(float32, [](Training& each) { nn::clip_grad_norm_({each.parameters[0]}, 1.0); }), 3);
  CHECK_EQ(check_steps(float32,
                       [](Training& each) {
                         nn::clip_grad_norm_(each.parameters, 1.0);
                         each.factors[0].add_(each.parameters[0].grad());
                       }),
           3);
}
