#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/autograd/gradcheck.h"
#include "reel/autograd/record.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/tensor/memory.h"
#include "support/testing.h"

using namespace reel;
using autograd::Backward;
using autograd::grad;
using autograd::Grads;

namespace {

Tensor variable(const std::vector<double>& values) { return tensor(values, {.dtype = float64, .requires_grad = true}); }

/// 2x and 3x, and a result that is no real number.
TensorList multiples(const Tensor& x, std::vector<bool>* had_grad) {
  const Tensor plain = x.detach();
  return autograd::record({.name = "multiples", .inputs = {x}}, TensorList{plain * 2, plain * 3, plain > 0},
                          [had_grad](const Backward& step) -> Grads {
                            *had_grad = {step.has_grad(0), step.has_grad(1)};
                            return {step.grad(0) * 2 + step.grad(1) * 3};
                          });
}

Tensor with_backward(const Tensor& x, autograd::BackwardFunction backward, bool once_differentiable = false) {
  return autograd::record({.name = "mine", .inputs = {x}, .once_differentiable = once_differentiable},
                          x.detach().clone(), std::move(backward));
}

Tensor chain_of_additions(const Tensor& x) {
  Tensor y = x;
  for (int i = 0; i < 500000; ++i) y = y + x;
  return y;
}

}  // namespace

DEVICE_TEST("gradients add up over paths and over passes") {
  const Tensor x = variable({1, 2});
  const Tensor shared = x * x;
  (shared + shared * x).sum().backward();
  CHECK_VALUES(x.grad(), {5, 16});
  (x * 10).backward({.gradient = tensor({1.0, -1.0})});
  CHECK_VALUES(x.grad(), {15, 6});
  CHECK((x.is_leaf() && !shared.is_leaf() && !shared.grad().defined() && !x.grad().requires_grad()));
}

DEVICE_TEST("a gradient takes its input's shape and dtype") {
  const Tensor narrow = ones({3, 1}, {.dtype = bfloat16, .requires_grad = true});
  const Tensor on_host = tensor(2.0, {.device = "cpu", .requires_grad = true});
  (narrow * ones({2, 3, 4}) * on_host).sum().backward();
  CHECK_CLOSE(narrow.grad(), full({3, 1}, 16));
  CHECK(narrow.grad().dtype() == bfloat16);
  CHECK_CLOSE(on_host.grad(), tensor(24.0));
  CHECK(on_host.grad().device().is_cpu());
}

DEVICE_TEST("no gradient shares memory with another, or with the seed") {
  const Tensor a = variable({1, 2});
  const Tensor b = variable({1, 2});
  const Tensor seed = ones({2}, {.dtype = float64});
  (a + b).backward({.gradient = seed});
  a.grad().mul_(5);
  (a + a + b).backward({.gradient = seed});
  CHECK_VALUES(a.grad(), {7, 7});
  CHECK_VALUES(b.grad(), {2, 2});
  CHECK_VALUES(seed, {1, 1});

  const Tensor c = variable({1, 2});
  c.sum().backward();
  CHECK_VALUES(c.grad().add_(tensor({1.0, 2.0})), {2, 3});
}

DEVICE_TEST("backward refuses what it cannot start from") {
  const Tensor x = variable({1, 2});
  CHECK_REFUSES(ones({}).backward(), "backward", "require");
  CHECK_REFUSES((x * 2).backward(), "backward", "[2]", "gradient");
  CHECK_REFUSES((x * 2).backward({.gradient = ones({3})}), "[2]", "[3]");
  CHECK_REFUSES(tensor({1}).requires_grad_(), "int64");
  CHECK_REFUSES((x * 2).requires_grad_(false), "detach");
  CHECK_REFUSES(x.set_grad(ones({3})), "[2]", "[3]");
}

DEVICE_TEST("a second pass needs retain_graph") {
  const Tensor x = variable({3});
  const Tensor y = x * x;
  y.backward({.retain_graph = true});
  y.backward();
  CHECK_VALUES(x.grad(), {12});
  CHECK_REFUSES(y.backward(), "mul", "retain_graph");
  CHECK_VALUES(x.grad(), {12});
}

DEVICE_TEST("grad gives gradients of leaves and of intermediate results, and changes none") {
  const Tensor x = variable({2});
  const Tensor unused = variable({1});
  const Tensor h = x * x;
  const Tensor y = h * h;
  const std::vector<Tensor> grads = grad({y, h}, {x, h, y, x}, {.retain_graph = true});
  CHECK_VALUES(grads[0], {36});
  CHECK_VALUES(grads[1], {9});
  CHECK_VALUES(grads[2], {1});
  CHECK_VALUES(grads[3], {36});
  CHECK_FALSE(x.grad().defined());
  CHECK_REFUSES(grad({y}, {x, unused}, {.retain_graph = true}), "allow_unused");
  CHECK_REFUSES(grad({y}, {ones({1})}), "require");
  CHECK_FALSE(grad({y}, {unused}, {.retain_graph = true, .allow_unused = true})[0].defined());
  CHECK_VALUES(grad({y}, {x}, {.grad_outputs = {tensor({0.5})}})[0], {16});
}

DEVICE_TEST("grad runs only the ops between its outputs and inputs") {
  const Tensor x = variable({2});
  const Tensor w = variable({3});
  int calls = 0;
  const Tensor side = with_backward(w, [&calls](const Backward& step) -> Grads {
    ++calls;
    return {step.grad()};
  });
  CHECK_VALUES(grad({x * side}, {x})[0], {3});
  CHECK_EQ(calls, 0);
  side.backward();
  CHECK_EQ(calls, 1);
}

DEVICE_TEST("create_graph gives derivatives of any order") {
  const Tensor x = variable({2});
  Tensor y = x.pow(4);
  for (const double want : {32, 48, 48, 24}) {
    y = grad({y}, {x}, {.create_graph = true})[0];
    CHECK_VALUES(y, {want});
  }

  x.exp().backward({.create_graph = true});
  x.exp().backward({.create_graph = true});
  CHECK_CLOSE(grad({x.grad()}, {x})[0], 2 * x.exp());
  x.set_grad({});
}

DEVICE_TEST("an op without a second derivative says so") {
  const Tensor x = variable({2});
  const auto pass_on = [](const Backward& step) -> Grads { return {step.grad().detach()}; };
  const Tensor slope = grad({with_backward(x, pass_on, true)}, {x}, {.create_graph = true})[0];
  CHECK_REFUSES((slope * x).backward({.retain_graph = true}), "mine", "second derivative");
  CHECK_REFUSES(grad({slope * x}, {x}), "mine", "second derivative");
}

DEVICE_TEST("an op may have several results") {
  const Tensor x = variable({1});
  std::vector<bool> had_grad;
  const TensorList results = multiples(x, &had_grad);
  CHECK_FALSE(results[2].requires_grad());
  results[1].backward({.retain_graph = true});
  CHECK((had_grad == std::vector{false, true}));
  autograd::backward({results[0], results[1] * 10});
  CHECK_VALUES(x.grad(), {35});
}

DEVICE_TEST("a closure that misbehaves is named, and the tape works on") {
  const Tensor x = variable({1, 2});
  CHECK_REFUSES(with_backward(x, [](const Backward&) -> Grads { return {ones({3})}; }).sum().backward(), "mine", "[3]");
  CHECK_REFUSES(with_backward(x, [](const Backward& s) -> Grads { return {s.grad(), s.grad()}; }).sum().backward(),
                "mine");
  CHECK_REFUSES(with_backward(x, [](const Backward& s) -> Grads { return {s.saved(0)}; }).sum().backward(), "mine");
  CHECK(is_grad_enabled());
  x.sum().backward();
  CHECK_VALUES(x.grad(), {1, 1});
}

DEVICE_TEST("a closure may run a backward pass of its own") {
  const Tensor x = variable({3});
  const Tensor y = with_backward(x * 2, [](const Backward& step) -> Grads {
    const GradMode recording(true);
    const Tensor inner = variable({5});
    return {step.grad() * grad({inner * inner}, {inner})[0]};
  });
  (y + x).backward();
  CHECK_VALUES(x.grad(), {21});
}

DEVICE_TEST("hooks see the whole gradient, in order, and may replace it") {
  const Tensor x = variable({1});
  const Tensor h = x * 2;
  std::vector<double> seen;
  const auto note = [&seen](const Tensor& g) {
    seen.push_back(g.item<double>());
    return Tensor();
  };
  HookHandle tenfold = h.register_hook([](const Tensor& g) { return g * 10; });
  h.register_hook(note);
  x.register_hook(note);
  h.retain_grad();
  const Tensor y = h + h * 2;
  y.backward({.retain_graph = true});
  CHECK_VALUES(h.grad(), {30});
  tenfold.remove();
  tenfold.remove();
  CHECK_VALUES(grad({y}, {x})[0], {6});
  CHECK((seen == std::vector<double>{30, 60, 3, 6}));
  CHECK_VALUES(x.grad(), {60});
}

DEVICE_TEST("a hook may remove itself, and must keep the gradient's shape") {
  const Tensor x = variable({1});
  HookHandle once;
  once = x.register_hook([&once](const Tensor& g) {
    once.remove();
    return g * 10;
  });
  x.sum().backward();
  x.sum().backward();
  CHECK_VALUES(x.grad(), {11});
  x.register_hook([](const Tensor&) { return ones({2}); });
  CHECK_REFUSES(x.sum().backward(), "hook", "[2]");
  CHECK_REFUSES(ones({1}).register_hook([](const Tensor& g) { return g; }), "register_hook");
}

DEVICE_TEST("NoGrad, detach and freezing stop the tape") {
  const Tensor x = variable({2});
  {
    const NoGrad no_grad;
    CHECK_FALSE((x * 2).requires_grad());
    const GradMode again(true);
    CHECK((x * 2).requires_grad());
  }
  const Tensor cut = (x * x).detach_();
  (cut * x + x.detach() * x).backward();
  CHECK_VALUES(x.grad(), {6});

  const Tensor y = x * 2;
  x.requires_grad_(false);
  y.backward();
  CHECK_VALUES(x.grad(), {6});
}

DEVICE_TEST("the tape is freed with its last result, or as backward passes") {
  const Tensor x = ones({1000}, {.requires_grad = true});
  const int64_t before = memory_stats().allocated;
  (void)x.exp().tanh().sum();
  CHECK_EQ(memory_stats().allocated, before);

  const Tensor loss = x.exp().tanh().sum();
  CHECK_GE(memory_stats().allocated, before + 2 * x.nbytes());
  loss.backward();
  x.set_grad({});
  CHECK_LT(memory_stats().allocated, before + x.nbytes());
}

DEVICE_TEST("a chain of 500,000 additions is walked, and dropped, without recursion") {
  const Tensor x = variable({1});
  chain_of_additions(x).backward();
  CHECK_VALUES(x.grad(), {500001}, 0);
  CHECK_VALUES(chain_of_additions(x), {500001}, 0);
}

DEVICE_TEST("a cast that Autocast made under NoGrad does not cut the tape") {
  const Tensor weight = ones({2, 2}, {.requires_grad = true});
  const Tensor x = ones({1, 2});
  const Autocast autocast;
  {
    const NoGrad no_grad;
    CHECK(x.matmul(weight).dtype() == bfloat16);
  }
  x.matmul(weight).sum().backward();
  x.matmul(weight).sum().backward();
  CHECK_CLOSE(weight.grad(), full({2, 2}, 2));
  weight.detach().fill_(3);
  CHECK_VALUES(x.matmul(weight), {6, 6});
}

DEVICE_TEST("gradcheck and gradgradcheck find a wrong derivative") {
  const Tensor x = variable({0.5, -2});
  const auto square_with = [](bool detached) {
    return [detached](const Tensor& v) {
      return autograd::record({.name = "mine", .inputs = {v}, .saved = {v}}, v.detach().square(),
                              [detached](const Backward& step) -> Grads {
                                return {2 * step.grad() * (detached ? step.saved(0).detach() : step.saved(0))};
                              });
    };
  };
  autograd::gradcheck(square_with(true), x);
  autograd::gradgradcheck(square_with(false), x);
  CHECK_REFUSES(autograd::gradgradcheck(square_with(true), x), "gradgradcheck");
  CHECK_REFUSES(autograd::gradcheck([](const Tensor& v) { return v * v.detach(); }, x), "gradcheck");
  CHECK_REFUSES(autograd::gradcheck(square_with(false), ones({1}, {.requires_grad = true})), "float64");
}
