#include "reel/ops/index/index.h"

#include "reel/autograd/grad_mode.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

Tensor counting(const Shape& shape) { return arange(shape.numel()).reshape(shape); }

class HostEffects : public detail::Observer {
 public:
  int count = 0;

 private:
  void on_launch(const detail::Launch& launch) override { proceed(launch); }
  void on_host_effect(std::string_view /*what*/, std::string_view /*remedy*/) override { ++count; }
};

}  // namespace

OP_TABLE("index") {
  const IndexPutOptions adding{.accumulate = true};
  return {
      {"index: basic", [](In x) { return x[0][{1, newaxis, Slice{1, {}, 2}, ellipsis}]; }, {real({2, 4, 3})}},
      {"index: expanded source", [](In x) { return x[0].expand({3, 4})[{Slice{1}, Slice{.step = 2}}]; }, {real({4})}},
      {"index: tensor", [](In x) { return x[0][{Slice{}, x[1]}]; }, {real({2, 3, 8}), integers({2, 2}, -3, 3)}},
      {"index: tensors apart",
       [](In x) { return x[0][{x[1], Slice{}, x[2]}]; },
       {real({3, 2, 4}), integers({2, 1}, 0, 3), integers({3}, -4, 4)}},
      {"index: mask", [](In x) { return x[0][x[1]]; }, {real({3, 4, 2}), mask({3, 4})}},
      {"index_put: tensor",
       [](In x) { return x[0].index_put({Slice{}, tensor({2, 0})}, x[1]); },
       {real({2, 3}), real({1, 2})}},
      {"index_put: accumulate",
       [adding](In x) { return x[0].index_put({x[1], x[2]}, x[3], adding); },
       {real({2, 3}), integers({7}, 0, 2), integers({7}, 0, 3), real({7})}},
      {"index_put: one value through a mask",
       [](In x) { return x[0].index_put({x[1]}, x[2]); },
       {real({4, 3}), mask({4}), real({})}},
      {"index_put: slices",
       [adding](In x) { return x[0].index_put({Slice{1}}, x[1], adding).index_put({0}, x[1]); },
       {real({3, 2}), real({2})}},
      {"index_put_: through a view",
       [](In x) {
         const Tensor y = x[0] * x[0];
         y.t().index_put_({tensor({1})}, y[{Slice{}, 0}]);
         return y;
       },
       {real({3, 2})}},
      {"masked_select", [](In x) { return masked_select(x[0], x[1]); }, {real({3, 1}), mask({2, 3, 2})}},
  };
}

DEVICE_TEST("integers and slices give a view") {
  const Tensor x = counting({2, 3, 4});
  CHECK_EQ(x[1][-1][0].item<int64_t>(), 20);
  CHECK_VALUES((x[{Slice{}, 1, Slice{.step = 2}}]), {4, 6, 16, 18});
  CHECK_EQ((x[{ellipsis, newaxis, Slice{1, -1}}].shape()), (Shape{2, 3, 1, 2}));
  CHECK_EQ((x[{Slice{-9, 9}, Slice{2, 1}, Slice{.step = INT64_MAX}}].shape()), (Shape{2, 0, 1}));
  CHECK_EQ((x[{0, 0, 0, ellipsis, newaxis}].shape()), Shape{1});
  x[{0, Slice{1}}].fill_(-1);
  CHECK_EQ(x.eq(-1).sum().item<int>(), 8);
}

DEVICE_TEST("the dimensions of index tensors stay in place, unless a slice parts them") {
  const Tensor x = counting({2, 3, 4});
  const Tensor pair = tensor({1, 0});
  CHECK_VALUES((x[{pair, tensor({2, -3}), 3}]), {23, 3});
  CHECK_CLOSE((x[{Slice{}, pair, pair}]), tensor({{5, 0}, {17, 12}}));
  CHECK_CLOSE((x[{pair, Slice{}, pair}]), tensor({{13, 17, 21}, {0, 4, 8}}));
  CHECK_CLOSE((x[{0, Slice{}, pair}]), tensor({{1, 0}, {5, 4}, {9, 8}}));
  CHECK_EQ((x[{pair.unsqueeze(1), tensor({0, 1, 2})}].shape()), (Shape{2, 3, 4}));
  CHECK_EQ(x[tensor(1)].shape(), (Shape{3, 4}));
  CHECK_EQ(x[zeros({0}, {.dtype = int64})].shape(), (Shape{0, 3, 4}));
  CHECK_CLOSE(x[pair.to(int32).cpu()], x[pair]);
}

DEVICE_TEST("masks select in row-major order") {
  const Tensor x = counting({2, 3});
  CHECK_VALUES(x.t()[x.t() > 0], {3, 1, 4, 2, 5});
  CHECK_VALUES((x[{Slice{}, tensor({true, false, true})}]), {0, 2, 3, 5});
  CHECK_VALUES((x[{tensor({1, 0}), tensor({true, false, true}).cpu()}]), {3, 2});
  CHECK_EQ(x[tensor(true)].shape(), (Shape{1, 2, 3}));
  CHECK_EQ(x[tensor(false)].shape(), (Shape{0, 2, 3}));
  CHECK_EQ(x[x > 9].shape(), Shape{0});
}

DEVICE_TEST("index_put_ assigns, adds, broadcasts and converts") {
  const Tensor x = zeros({2, 3});
  x.index_put_({Slice{}, tensor({2}).cpu()}, tensor({{1}, {2}}));
  x.index_put_({tensor({0, 0, 1}), tensor({0, 0, -2})}, 2.5, {.accumulate = true});
  CHECK_VALUES(x, {5, 0, 1, 0, 2.5, 2});
  x.index_put_({x == 0}, tensor({7.0, 8.0}));
  x.index_put_({1}, ones({1, 1, 3}), {.accumulate = true});
  x.index_put_({0, 0}, -1);
  CHECK_VALUES(x, {-1, 7, 1, 9, 3.5, 3});
}

DEVICE_TEST("values and positions may lie in the target") {
  const Tensor x = tensor({1, 2, 3, 0});
  x.index_put_({x}, x);
  CHECK_VALUES(x, {0, 1, 2, 3});
  x.index_put_({tensor({1, 2, 3})}, x[Slice{0, 3}]);
  CHECK_VALUES(x, {0, 0, 1, 2});
}

DEVICE_TEST("one value goes through a mask without synchronizing") {
  const Tensor x = counting({2, 3});
  const Tensor odd = x.remainder(2) == 1;
  const Tensor ten = tensor(10);
  const Tensor second = tensor({false, true});
  {
    const HostEffects effects;
    x.index_put_({odd}, -1);
    x.index_put_({second}, ten, {.accumulate = true});
    CHECK_EQ(effects.count, 0);
    (void)x[odd];
    CHECK_GT(effects.count, 0);
  }
  CHECK_VALUES(x, {0, -1, 2, 9, 14, 9});
}

DEVICE_TEST("a position out of range is an error, and the next op works") {
  const Tensor x = counting({2, 3});
  CHECK_REFUSES(x[tensor({0, 2})].cpu().to_vector<int>(), "index", "2");
  CHECK_REFUSES((x[{tensor({0}), tensor({-4})}].to_vector<int>()), "index", "-4");
  CHECK_REFUSES((x[{tensor({0}), tensor({3})}].to_vector<int>()), "index", "3");
  CHECK_REFUSES(x.index_put_({tensor({INT64_MIN})}, 9).to_vector<int>(), "index_put_");
  CHECK_VALUES(x, {0, 1, 2, 3, 4, 5});
}

DEVICE_TEST("indexing refuses what has no meaning") {
  const Tensor x = zeros({2, 3});
  CHECK_REFUSES(x[2], "index", "2", "[2, 3]");
  CHECK_REFUSES((x[{0, 0, 0}]), "too many", "[2, 3]");
  CHECK_REFUSES((x[{ellipsis, ellipsis}]), "ellipsis");
  CHECK_REFUSES(x[Slice{.step = -1}], "step", "flip");
  CHECK_REFUSES(x[ones({1})], "int64", "float32");
  CHECK_REFUSES(x[Tensor()], "index");
  CHECK_REFUSES(x[tensor({true, false, true})], "mask", "[3]", "[2, 3]");
  CHECK_REFUSES((x[{tensor({0, 1}), tensor({0, 1, 2})}]), "index", "[2]", "[3]");
  CHECK_REFUSES(x.index_put_({tensor({0})}, ones({2})), "index_put_", "[2]", "[1, 3]");
  CHECK_REFUSES(x[tensor({0})].fill_(1), "index_put_");
  CHECK_REFUSES(ones({2}, {.requires_grad = true}).index_put_({tensor({0})}, 1), "index_put_", "leaf");
  CHECK_REFUSES(ones({1}).expand({3}).index_put_({tensor({0})}, 1), "index_put_");
  CHECK_REFUSES(masked_select(x, x), "masked_select", "bool");
}

GPU_TEST("indices on a GPU cannot index a CPU tensor") { CHECK_REFUSES(ones({2}).cpu()[tensor({0})], "cuda", "cpu"); }

DEVICE_TEST("changing the positions after indexing is an error, not a wrong gradient") {
  const Tensor positions = tensor({0});
  const Tensor y = ones({2}, {.requires_grad = true})[positions];
  positions.fill_(1);
  CHECK_REFUSES(y.backward(), "index");
}

DEVICE_TEST("nonzero lists coordinates") {
  CHECK_CLOSE(nonzero(tensor({{0.0, 2.0}, {-0.0, 0.0}, {0.5, 0.0}}).t()), tensor({{0, 2}, {1, 0}}));
  CHECK_EQ(nonzero(tensor(3)).shape(), (Shape{1, 0}));
  CHECK_EQ(nonzero(zeros({2, 0})).shape(), (Shape{0, 2}));
  CHECK_CLOSE(nonzero(arange(9001).remainder(7) == 0).squeeze(1), arange(1286) * 7, 0);
}

DEVICE_TEST("one_hot and bincount") {
  CHECK_CLOSE(one_hot(tensor({2, 0})), tensor({{0, 0, 1}, {1, 0, 0}}));
  CHECK_EQ(one_hot(tensor(1), {.num_classes = 4}).shape(), Shape{4});
  CHECK_REFUSES(one_hot(tensor({3}), {.num_classes = 3}).to_vector<int>(), "one_hot", "3");
  CHECK_REFUSES(one_hot(tensor({-1})), "one_hot", "negative");
  CHECK_REFUSES(one_hot(ones({2})), "one_hot", "float32");
  CHECK_REFUSES(one_hot(zeros({0}, {.dtype = int64})), "one_hot", "num_classes");

  CHECK_VALUES(bincount(tensor({1, 3, 1}), {.minlength = 5}), {0, 2, 0, 1, 0});
  CHECK_VALUES(bincount(tensor({1, 0, 1}).to(uint8), {.weights = tensor({0.5, 2.0, 0.25})}), {2, 0.75});
  CHECK_EQ(bincount(zeros({0}, {.dtype = int64})).shape(), Shape{0});
  CHECK_REFUSES(bincount(tensor({-1})), "bincount", "negative");
  CHECK_REFUSES(bincount(tensor({1}), {.weights = ones({2})}), "bincount", "[2]");
}
