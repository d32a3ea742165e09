#include "reel/ops/view/view.h"

#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

OP_TABLE("view") {
  const Sample box = real({2, 3, 4});
  return {
      {"view", [](In x) { return x[0].contiguous().view({-1, 6}); }, {box}},
      {"reshape that copies", [](In x) { return x[0].transpose(0, 2).reshape({6, 4}); }, {box}},
      {"flatten", [](In x) { return x[0].flatten(1); }, {box}},
      {"unflatten", [](In x) { return x[0].unflatten(-1, {2, -1}); }, {box}},
      {"squeeze", [](In x) { return x[0].squeeze(); }, {real({1, 3, 1})}},
      {"unsqueeze", [](In x) { return x[0].unsqueeze(-2); }, {box}},
      {"permute", [](In x) { return x[0].permute({2, 0, 1}); }, {box}},
      {"transpose", [](In x) { return x[0].mT(); }, {box}},
      {"movedim", [](In x) { return movedim(x[0], {0, 1}, {-1, 0}); }, {box}},
      {"expand", [](In x) { return x[0].expand({2, -1, 4}); }, {real({3, 1})}},
      {"broadcast_tensors", [](In x) { return broadcast_tensors(x); }, {real({3, 1}), real({2})}},
      {"narrow", [](In x) { return x[0].narrow(2, -3, 2); }, {box}},
      {"select", [](In x) { return x[0].select(1, -1); }, {box}},
      {"select of an expansion", [](In x) { return x[0].expand({3, 4}).select(0, 1); }, {real({4})}},
      {"slice", [](In x) { return x[0].slice(2, 1, {}, {.step = 2}); }, {box}},
      {"diagonal", [](In x) { return x[0].diagonal({.offset = -1, .dim1 = 2, .dim2 = 1}); }, {box}},
      {"unfold with overlaps", [](In x) { return x[0].unfold(1, 3, 2); }, {real({2, 8})}},
      {"chunk", [](In x) { return x[0].chunk(2, 1); }, {box}},
      {"split with a part unused", [](In x) { return x[0].split({1, 0, 3}, -1)[2]; }, {box}},
      {"unbind", [](In x) { return x[0].unbind(1); }, {box}},
      {"write through a chain of views",
       [](In x) {
         const Tensor y = x[0] * 2;
         y.permute({2, 0, 1}).slice(0, 1, 3).unsqueeze(0).mul_(x[1]);
         return y;
       },
       {box, real({3})}},
      {"write through a part",
       [](In x) {
         const Tensor y = x[0] * 2;
         const auto parts = y.chunk(2, 2);
         parts[0].add_(x[1]);
         return TensorList{y, parts[1].sin()};
       },
       {box, real({2})}},
  };
}

DEVICE_TEST("views share memory and launch nothing") {
  const Tensor x = arange(24).view({2, 3, 4});
  Tensor view;
  {
    const LaunchLog log;
    view = x.permute({1, 0, 2}).unflatten(2, {2, 2}).select(0, 1).unsqueeze(0).slice(-1, 1).squeeze().unbind(1)[0];
    CHECK(log.entries.empty());
  }
  CHECK_VALUES(view, {5, 17});
  view.neg_();
  CHECK_VALUES(x.select(1, 1), {4, -5, 6, 7, 16, -17, 18, 19});
}

TEST_CASE("reshape is a view exactly when the strides allow one") {
  const Tensor x = arange(48).view({2, 4, 6});
  const auto shares = [&](const Tensor& source, const Shape& shape) {
    const Tensor result = source.reshape(shape);
    CHECK_EQ(result.to_vector<int64_t>(), source.to_vector<int64_t>());
    return result.data_ptr() == source.data_ptr();
  };
  CHECK(shares(x, {3, 1, 16}));
  CHECK(shares(x.slice(2, 0, 3), {8, 3}));
  CHECK(shares(x.slice(2, 0, {}, {.step = 2}), {24}));
  CHECK(shares(x.slice(1, 0, 2), {2, 3, 4}));
  CHECK(shares(x.transpose(0, 2), {3, 2, 2, 2, 2}));
  CHECK(shares(x.narrow(1, 0, 1).expand({2, 4, 6}), {2, 2, 2, 6}));
  CHECK_FALSE(shares(x.slice(2, 0, 3), {2, 12}));
  CHECK_FALSE(shares(x.slice(1, 0, 2), {3, 8}));
  CHECK_FALSE(shares(x.transpose(0, 1), {8, 6}));
  CHECK_REFUSES(x.transpose(0, 1).view({8, 6}), "view", "reshape");
}

TEST_CASE("the shapes of views at the edges") {
  const Tensor x = zeros({5, 3});
  CHECK_EQ(tensor(1).flatten().shape(), Shape{1});
  CHECK_EQ(tensor(1).t().shape(), Shape{});
  CHECK_EQ(zeros({0, 3}).reshape({-1, 1, 3}).shape(), Shape{0, 1, 3});
  CHECK_EQ(x.slice(0, 4, 2).shape(), Shape{0, 3});
  CHECK_EQ(x.slice(0, INT64_MIN, INT64_MAX, {.step = INT64_MAX}).shape(), Shape{1, 3});
  CHECK_EQ(x.narrow(0, 5, 0).shape(), Shape{0, 3});
  CHECK_EQ(narrow(x, 0, tensor(-2), 1).storage_offset(), 9);
  CHECK_EQ(x.diagonal({.offset = 7}).shape(), Shape{0});
  CHECK_EQ(x.squeeze(0).shape(), x.shape());
  CHECK_EQ(x.chunk(4).size(), 3);
  CHECK_EQ(x.split(2).back().shape(), Shape{1, 3});
  CHECK_EQ(zeros({0}).chunk(3).size(), 3);
  CHECK(zeros({0}).unbind().empty());
}

TEST_CASE("bad arguments to views are refused") {
  const Tensor x = zeros({5, 3});
  CHECK_REFUSES(x.reshape({4, -1}), "reshape", "[4, -1]", "[5, 3]");
  CHECK_REFUSES(x.reshape({-1, -1}), "reshape", "one size of -1");
  CHECK_REFUSES(zeros({0, 3}).reshape({-1, 0}), "reshape", "any size");
  CHECK_REFUSES(x.flatten(1, 0), "flatten", "after");
  CHECK_REFUSES(x.unflatten(0, {2, 2}), "unflatten", "[2, 2]");
  CHECK_REFUSES(x.permute({0, 0}), "permute");
  CHECK_REFUSES(x.permute({0}), "permute", "[5, 3]");
  CHECK_REFUSES(x.unsqueeze(3), "unsqueeze");
  CHECK_REFUSES(x.expand({5, 6}), "expand", "[5, 6]");
  CHECK_REFUSES(x.expand({-1, 5, 3}), "expand");
  CHECK_REFUSES(x.narrow(0, 3, 3), "narrow", "[5, 3]");
  CHECK_REFUSES(narrow(x, 0, tensor(1.0), 1), "narrow", "float32");
  CHECK_REFUSES(x.select(1, -4), "select", "-4");
  CHECK_REFUSES(x.slice(0, {}, {}, {.step = -1}), "slice", "flip");
  CHECK_REFUSES(x.diagonal({.dim1 = 1, .dim2 = -1}), "diagonal", "same");
  CHECK_REFUSES(x.unfold(1, 4, 1), "unfold", "[5, 3]");
  CHECK_REFUSES(x.split({2, 2}), "split", "[2, 2]");
  CHECK_REFUSES(x.split({6, -1}), "split", "negative");
  CHECK_REFUSES(x.chunk(0), "chunk");
  CHECK_REFUSES(tensor(1).unbind(), "unbind", "no dimensions");
}

namespace {

/// Adds up the elements that launches write.
struct WriteCount : detail::Observer {
  void on_launch(const detail::Launch& launch) override {
    for (const detail::Operand& operand : launch.operands) {
      if (operand.defined() && operand.access != detail::Access::read) elements += operand.shape().numel();
    }
    proceed(launch);
  }

  int64_t elements = 0;
};

}  // namespace

TEST_CASE("the backward pass of many parts does not pad each to the whole") {
  const Tensor x = ones({100, 50}, {.requires_grad = true});
  Tensor total = zeros({50});
  for (const Tensor& row : x.unbind()) total = total + row;
  const Tensor loss = total.sum();
  const WriteCount writes;
  loss.backward();
  CHECK_LT(writes.elements, 5 * x.numel());
  CHECK_CLOSE(x.grad(), x);
}

DEVICE_TEST("the backward pass of a loop that reads and writes one step at a time is linear in its length") {
  constexpr int64_t steps = 100;
  for (const int64_t dim : {0, 1}) {
    const Tensor leaf = ones({steps, steps}, {.requires_grad = true});
    const Tensor x = leaf * 2;
    const Tensor y = zeros({steps, steps});
    for (int64_t t = 0; t < steps; ++t) y.select(dim, t).copy_(x.select(dim, t) * t + x[0]);
    // This gradient of x arrives first, and is not contiguous.
    const Tensor loss = y.sum() + (x.t() * ones({steps, steps})).sum();
    const WriteCount writes;
    loss.backward();
    CHECK_LT(writes.elements, 20 * x.numel());
    const Tensor first_row = (arange(steps) == 0).unsqueeze(1);
    CHECK_CLOSE(leaf.grad(), 2 * (ones_like(leaf) + arange(steps).unsqueeze(1 - dim) + first_row * steps));
  }
}
