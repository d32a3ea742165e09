#include "reel/autograd/backward.h"
#include "reel/autograd/grad_mode.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/index/index.h"
#include "reel/tensor/profiler.h"
#include "support/testing.h"

using namespace reel;

namespace {

Tensor one_two_three() { return tensor({1.0, 2.0, 3.0}, {.requires_grad = true}); }

}  // namespace

DEVICE_TEST("a write through a view reaches the base and the other views") {
  const Tensor x = one_two_three();
  const Tensor y = x * 2;
  const Tensor tail = y[Slice{1}];
  y[Slice{0, 2}].mul_(10);
  CHECK_VALUES(autograd::grad({y.sum()}, {x}, {.retain_graph = true})[0], {20, 20, 2});
  CHECK_VALUES(autograd::grad({tail.sum()}, {x})[0], {0, 20, 2});
}

DEVICE_TEST("a write gives a constant, and its views, a history") {
  const Tensor x = one_two_three();
  const Tensor buffer = zeros({2, 3});
  const Tensor column = buffer[{Slice{}, 1}];
  buffer[1].copy_(x * x);
  CHECK((buffer.requires_grad() && column.requires_grad() && !column.is_leaf()));
  column.sum().backward();
  CHECK_VALUES(x.grad(), {0, 4, 0});
}

DEVICE_TEST("what is overwritten gets no gradient") {
  const Tensor x = one_two_three();
  const Tensor y = x * 2;
  y[0].zero_();
  y[1].copy_(y[2]);
  y.sum().backward();
  CHECK_VALUES(x.grad(), {0, 0, 4});
}

DEVICE_TEST("an op in place keeps the old values that its gradient needs") {
  const Tensor x = one_two_three();
  const Tensor y = x.clone();
  y.mul_(y).mul_(x).sum().backward();
  CHECK_VALUES(x.grad(), {3, 12, 27});
}

DEVICE_TEST("overwriting a saved tensor is an error, by whatever way") {
  const Tensor x = one_two_three();
  const auto after = [&x](auto write) {
    const Tensor y = x.exp();
    write(y);
    y.sum().backward();
  };
  CHECK_REFUSES(after([](const Tensor& y) { y.add_(1); }), "exp");
  CHECK_REFUSES(after([](const Tensor& y) { y[0].zero_(); }), "exp");
  CHECK_REFUSES(after([](const Tensor& y) { y.detach().fill_(1); }), "exp");
  CHECK_REFUSES(after([](const Tensor& y) { y.index_put_({tensor({1})}, 0); }), "exp");
  CHECK_REFUSES(after([](const Tensor& y) { y.detach().uniform_(); }), "exp");
  CHECK_FALSE(x.grad().defined());
}

DEVICE_TEST("a tensor that no gradient needs may be overwritten") {
  const Tensor x = one_two_three();
  const Tensor h = x * 2;
  const Tensor y = h * tensor({1.0, 0.0, 5.0}) + h;
  h.zero_();
  y.sum().backward();
  CHECK_VALUES(x.grad(), {4, 2, 12});
}

DEVICE_TEST("a leaf is written to only under NoGrad") {
  const Tensor x = one_two_three();
  CHECK_REFUSES(x.add_(1), "leaf", "NoGrad");
  CHECK_REFUSES(x[0].zero_(), "leaf", "NoGrad");
  CHECK_VALUES(x, {1, 2, 3});
  {
    const NoGrad no_grad;
    x[0].add_(1);
  }
  x.square().sum().backward();
  CHECK_VALUES(x.grad(), {4, 4, 6});
}

DEVICE_TEST("a write that the tape could not follow is refused") {
  const Tensor x = one_two_three();
  const auto view_under_no_grad = [](const Tensor& base) {
    const NoGrad no_grad;
    return base[0];
  };
  CHECK_REFUSES(view_under_no_grad(x * 2).mul_(2), "NoGrad");
  CHECK_REFUSES((x * 2).expand({2, 3}).mul_(2), "mul");

  // A constant has no history to lose, so its view is followed.
  const Tensor buffer = zeros({3});
  view_under_no_grad(buffer).copy_(x[1]);
  CHECK_VALUES(autograd::grad({buffer.sum()}, {x})[0], {0, 1, 0});
}

DEVICE_TEST("each piece of a split may be written to") {
  const Tensor x = one_two_three();
  const Tensor y = x * 1;
  const std::vector<Tensor> pieces = y.unbind();
  pieces[0].mul_(5);
  pieces[2].add_(pieces[0]);
  (pieces[1] + pieces[2] + y.sum()).backward();
  CHECK_VALUES(x.grad(), {15, 2, 2});
}

DEVICE_TEST("retain_grad follows a tensor through a write, and a hook stays with the old value") {
  const Tensor x = one_two_three();
  const Tensor y = x * 1;
  Tensor hooked;
  y.retain_grad();
  y.register_hook([&hooked](const Tensor& g) { return hooked = g.clone(); });
  y.mul_(3);
  y.sum().backward();
  CHECK_VALUES(y.grad(), {1, 1, 1});
  CHECK_VALUES(hooked, {3, 3, 3});
}

DEVICE_TEST("a view of a constant can become a leaf") {
  const Tensor row = ones({2, 3})[1].requires_grad_();
  CHECK(row.is_leaf());
  (row[0] * 4).backward();
  CHECK_VALUES(row.grad(), {4, 0, 0});
  CHECK_REFUSES(row[0].zero_(), "leaf");
}

DEVICE_TEST("the backward pass of a loop of reads and writes is linear, whatever the strides") {
  const std::pair<std::string, std::function<Tensor(int64_t)>> buffers[] = {
      {"contiguous", [](int64_t steps) { return zeros({steps, 4, 8}); }},
      {"transposed", [](int64_t steps) { return zeros_like(zeros({4, steps, 8}).transpose(0, 1)); }},
      {"a transposed view", [](int64_t steps) { return zeros({4, steps, 8}).transpose(0, 1); }},
      {"a part", [](int64_t steps) { return zeros({steps + 1, 2, 4, 8}).select(1, 1).narrow(0, 1, steps); }}};
  for (const auto& buffer : buffers) {
    INFO(buffer.first);
    const auto bytes_moved = [&](int64_t steps) {
      const Tensor w = ones({4, 8}, {.requires_grad = true});
      const Tensor y = buffer.second(steps);
      y[0].copy_(w);
      for (int64_t t = 1; t < steps; ++t) {
        y[t].copy_(y[t - 1]);
        y[t].add_(w);
      }
      const Profiler profiler;
      y.sum().backward();
      CHECK_CLOSE(w.grad(), full({4, 8}, steps * (steps + 1) / 2), 0);
      int64_t bytes = 0;
      for (const ProfileRow& row : profiler.rows()) bytes += row.bytes;
      return bytes;
    };
    CHECK(bytes_moved(160) < 12 * bytes_moved(20));
  }
}
