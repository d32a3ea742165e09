#include "replays.h"

using namespace reel;
using namespace reel::testing;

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

DEVICE_TEST("a large gradient waits until activations have been freed") {
  const int64_t rows = 256;
  const Tensor x = randn({rows, 256}, {.requires_grad = true});
  const Tensor layer = randn({256, 256}).div(16);
  const Tensor head = randn({2048, 256}).div(16).requires_grad_();
  const Tensor labels = randint(2048, {rows});
  const std::string launches = replayed_launches(
      [&] {
        Tensor hidden = x;
        for (int i = 0; i < 16; ++i) hidden = linear(hidden, layer).tanh();
        return autograd::grad({cross_entropy(linear(hidden, head), labels)}, {x, head});
      },
      1e-5);
  const size_t head_gradient = launches.find("gemm float32 [2048, 256]");
  CHECK_MESSAGE((head_gradient != std::string::npos && head_gradient > launches.find("tanh_backward")), launches);
  // The activations take 4 MiB, and the logits and the head's gradient 2 each.
  if (default_device().is_cpu()) CHECK_MESSAGE(temporaries_mib(launches) < 7, launches);
}
