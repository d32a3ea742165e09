#include "reel/ops/linear/primitive.h"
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
  if (default_device().is_cuda()) return;  // It spends memory on not sharing small buffers.
  const detail::Program program = program_of([&] {
    body();
    return Results();
  });
  CHECK(arena_bytes(program) < 8 * x.nbytes() / 2);
}

DEVICE_TEST("a large gradient is delayed until activations have been freed") {
  const int64_t rows = 256;
  const Tensor x = randn({rows, 256}, {.requires_grad = true});
  const Tensor layer = randn({256, 256}).div(16);
  const Tensor head = randn({2048, 256}).div(16).requires_grad_();
  const Tensor labels = randint(2048, {rows});
  const detail::Program program = replayed(
      [&] {
        Tensor hidden = x;
        for (int i = 0; i < 16; ++i) hidden = linear(hidden, layer).tanh();
        return autograd::grad({cross_entropy(linear(hidden, head), labels)}, {x, head});
      },
      1e-5);
  INFO(to_text(program));
  const auto writes_head_gradient = [&](const detail::Node& node) {
    return std::ranges::count(node.uses(), program.results[1].buffer, &detail::Use::buffer) > 0;
  };
  // The forward pass has 17 products, and the first of the backward pass finds the last hidden layer's gradient.
  const auto products_before =
      std::count_if(program.nodes.begin(), std::ranges::find_if(program.nodes, writes_head_gradient),
                    std::mem_fn(&detail::Node::is<detail::MatrixProduct>));
  CHECK(products_before > 18);
  // The activations take 4 MiB, and the logits and the head's gradient 2 each.
  if (default_device().is_cpu()) CHECK(arena_bytes(program) < 7 << 20);
}
