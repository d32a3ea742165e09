#include "reel/autograd/checkpoint.h"

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/nn/norm.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/dropout/dropout.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/memory.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;
using autograd::checkpoint;

namespace {

Tensor waves(const Tensor& x) { return x.sin().sin().sin().sin(); }
Tensor variable(const Shape& shape) { return randn(shape, {.requires_grad = true}); }

}  // namespace

OP_TABLE("checkpoint") {
  const auto both = [](const Tensor& a, const Tensor& b) { return TensorList{(a * b).tanh(), dropout(a).exp()}; };
  const auto nested = [](const Tensor& x) { return checkpoint(waves, x.exp()) * checkpoint(waves, x); };
  const auto with_slope = [](const Tensor& x) {
    const Tensor v = x.requires_grad() ? x : x.detach().requires_grad_();
    const GradMode recording(true);
    return autograd::grad({v.sin().sum()}, {v}, {.create_graph = true})[0] * x;
  };
  return {
      {"checkpoint: several results", [both](In x) { return checkpoint(both, x[0], x[1]); }, {real({2, 3}), real({3})}},
      {"checkpoint: nested", [nested](In x) { return checkpoint(nested, x[0]); }, {real({3})}},
      {"checkpoint: a gradient inside", [with_slope](In x) { return checkpoint(with_slope, x[0]); }, {real({3})}},
  };
}

DEVICE_TEST("checkpoint holds only the inputs, and runs once more for each backward pass") {
  const Tensor x = variable({1024});
  const Tensor want = autograd::grad({waves(x).sum()}, {x})[0];
  int calls = 0;
  const auto counted = [&calls](const Tensor& v) {
    ++calls;
    return waves(v);
  };
  const int64_t before = memory_stats().allocated;
  const Tensor y = checkpoint(counted, x);
  CHECK_EQ(memory_stats().allocated, before + y.nbytes());
  CHECK_CLOSE(autograd::grad({y.sum()}, {x}, {.retain_graph = true})[0], want, 0);
  CHECK_EQ(memory_stats().allocated, before + y.nbytes());
  y.sum().backward();
  CHECK_CLOSE(x.grad(), want, 0);
  CHECK_EQ(calls, 3);
  CHECK_REFUSES(y.sum().backward(), "retain_graph");
}

DEVICE_TEST("gradients reach what a checkpointed function closes over, though no input needs one") {
  const Tensor weight = variable({3});
  const Tensor data = randn({3});
  const Tensor want = data * (weight * data).cos();
  const auto layer = [weight](const Tensor& x) { return (weight * x).sin(); };
  CHECK_CLOSE(autograd::grad({checkpoint(layer, data).sum()}, {weight})[0], want);
  checkpoint([layer, data] { return layer(data); }).sum().backward();
  CHECK_CLOSE(weight.grad(), want);
}

DEVICE_TEST("recomputation gets the same random numbers, and moves no generator") {
  const Generator own(7);
  const Tensor x = ones({500}, {.requires_grad = true});
  const Tensor y = checkpoint([own](const Tensor& v) { return dropout(v) * v * rand({500}, {.generator = own}); }, x);
  (void)rand({1});
  const Generator::State default_state = default_generator().get_state();
  const Generator::State own_state = own.get_state();
  y.sum().backward();
  CHECK_CLOSE(x.grad(), 2 * y);
  CHECK((default_generator().get_state() == default_state && own.get_state() == own_state));
}

DEVICE_TEST("recomputation runs under the first call's Autocast") {
  const Tensor weight = variable({4, 4});
  const Tensor x = variable({2, 4});
  const auto layer = [weight](const Tensor& v) { return v.matmul(weight).tanh(); };
  Tensor plain;
  Tensor checkpointed;
  {
    const Autocast autocast;
    plain = layer(x);
    checkpointed = checkpoint(layer, x);
  }
  CHECK_CLOSE(autograd::grad({checkpointed.sum()}, {x}, {.retain_graph = true})[0],
              autograd::grad({plain.sum()}, {x})[0], 0);
  weight.detach().zero_();  // which the function saw only through a cast that was cached before
  CHECK_REFUSES(checkpointed.sum().backward(), "checkpoint", "[4, 4]");
}

DEVICE_TEST("recomputation leaves running statistics alone") {
  nn::BatchNorm1d plain(3);
  nn::BatchNorm1d checkpointed(3);
  const Tensor x = variable({5, 3});
  (plain(x) * plain(x * 2)).square().sum().backward();
  (checkpoint(checkpointed, x) * checkpoint(checkpointed, x * 2)).square().sum().backward();
  CHECK_CLOSE(checkpointed.running_var, plain.running_var);
  CHECK_VALUES(checkpointed.num_batches_tracked, {2});
  CHECK_CLOSE(checkpointed.weight.grad(), plain.weight.grad());
}

DEVICE_TEST("whatever would make the second call differ is an error") {
  const Tensor x = variable({3});
  const Tensor bias = randn({3});
  const auto shifted = [bias](const Tensor& v) { return (v + bias).exp(); };
  const Tensor stale_bias = checkpoint(shifted, x);
  bias.add_(1);
  CHECK_REFUSES(stale_bias.sum().backward(), "checkpoint", "overwritten");

  const Tensor input = x * 1;
  const Tensor stale_input = checkpoint(shifted, input);
  input.zero_();
  CHECK_REFUSES(stale_input.sum().backward(), "checkpoint", "overwritten");
  CHECK_REFUSES(checkpoint([](const Tensor& v) { return v.relu_(); }, x * 1), "checkpoint", "in place");

  bool flag = true;
  const Tensor other_op = checkpoint([&flag](const Tensor& v) { return flag ? v.sin() : v.cos(); }, x);
  const Tensor no_dropout = checkpoint([&flag](const Tensor& v) { return dropout(v, {.training = flag}).exp(); }, x);
  flag = false;
  CHECK_REFUSES(other_op.sum().backward(), "checkpoint", "cos", "sin");
  CHECK_REFUSES(no_dropout.sum().backward(), "checkpoint", "something else");
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a long chain of checkpoints is walked and dropped without recursion") {
  const Tensor x = ones({}, {.requires_grad = true});
  const auto chain = [&x] {
    Tensor y = x;
    for (int i = 0; i < 30000; ++i) y = checkpoint([y](const Tensor& v) { return v.abs(); }, y);
    return y;
  };
  (void)chain();
  chain().backward();
  CHECK_VALUES(x.grad(), {1});
}
