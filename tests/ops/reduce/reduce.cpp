#include "reel/ops/reduce/reduce.h"

#include <cmath>

#include "reel/autograd/autocast.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

OP_TABLE("reduce") {
  const Sample box = real({2, 3, 4});
  return {
      {"sum", [](In x) { return x[0].sum({0, 2}); }, {box}},
      {"mean", [](In x) { return x[0].mean(1, {.keepdim = true}); }, {box}},
      {"mean of a number", [](In x) { return x[0].mean(); }, {real({})}},
      {"prod", [](In x) { return x[0].prod(-1); }, {box}},
      {"amax", [](In x) { return x[0].amax({0, 1}); }, {box}},
      {"amin", [](In x) { return x[0].amin(2); }, {box}},
      {"max", [](In x) { return TensorList{x[0].max(), x[0].max(1).values}; }, {box}},
      {"min", [](In x) { return TensorList{x[0].min(), x[0].min(0, {.keepdim = true}).values}; }, {box}},
      {"logsumexp", [](In x) { return x[0].logsumexp({1, 2}); }, {box}},
      {"var", [](In x) { return x[0].var(-1); }, {box}},
      {"std", [](In x) { return x[0].std({0, 1}, {.correction = 0}); }, {box}},
      {"var_mean",
       [](In x) {
         const auto [variance, average] = var_mean(x[0], 1);
         return TensorList{variance, average};
       },
       {box}},
      {"vector_norm", [](In x) { return vector_norm(x[0]); }, {box}},
      {"vector_norm of order 1", [](In x) { return vector_norm(x[0], 1, {.ord = 1}); }, {box}},
      {"vector_norm of order 2.5", [](In x) { return vector_norm(x[0], 2, {.ord = 2.5}); }, {box}},
      {"vector_norm of order inf", [](In x) { return vector_norm(x[0], 2, {.ord = INFINITY}); }, {box}},
      {"normalize", [](In x) { return normalize(x[0]); }, {box}},
      {"normalize by order 1", [](In x) { return normalize(x[0], {.p = 1, .dim = -1}); }, {box}},
      {"cosine_similarity", [](In x) { return cosine_similarity(x[0], x[1]); }, {box, real({3, 1})}},
  };
}

OP_TABLE("large reductions") {
  std::vector<OpRow> rows;
  for (const Dims& dims : {Dims{0}, Dims{1}, Dims{0, 1}}) {
    const auto reductions = [dims](In x) { return TensorList{x[0].mean(dims), x[0].std(dims), x[0].logsumexp(dims)}; };
    rows.push_back({"over " + to_string(dims), reductions, {real({37, 2050})}, {.large = true}});
  }
  return rows;
}

TEST_CASE("options are never mistaken for dimensions") {
  const Tensor x = ones({2, 3});
  CHECK_EQ(x.sum({.keepdim = true}).shape(), Shape{1, 1});
  CHECK_EQ(sum(x, {.keepdim = true}).shape(), Shape{1, 1});
  CHECK_EQ(sum(x, {1}).shape(), Shape{2});
  CHECK_EQ(amax(x, {0, 1}).shape(), Shape{});
  CHECK_EQ(reel::std(x, {.correction = 0}).shape(), Shape{});
  CHECK_EQ(var_mean(x, {.keepdim = true}).mean.shape(), Shape{1, 1});
  CHECK_VALUES(vector_norm(x, {.ord = 1}), {6});
}

DEVICE_TEST("a half-precision sum keeps growing") {
  CHECK_VALUES(ones({4096, 2}, {.dtype = float16}).sum(0), {4096, 4096}, 0);
  CHECK_VALUES(ones({65520}, {.dtype = float16}).mean(), {1}, 0);
  CHECK_VALUES(ones({2, 1024}, {.dtype = bfloat16}).sum(1), {1024, 1024}, 0);
  CHECK_VALUES(full({400}, 300, {.dtype = float16}).mul_(1 - arange(400) % 2 * 2).std({.correction = 0}), {300}, 0);
}

DEVICE_TEST("a long float32 sum stays accurate") {
  CHECK_VALUES(full({1}, 0.1).expand({3'000'000}).contiguous().mean() * 10, {1}, 1e-5);
}

DEVICE_TEST("the variance of long rows survives a large mean and an outlier in first place") {
  const Tensor x = randn({2, 100'000}) + 10'000;
  x.select(0, 1).select(0, 0).zero_();
  CHECK_CLOSE(x.var(1) / x.to(float64).var(1), ones({2}), 1e-6);
  CHECK_VALUES(full({5000}, 0.1).var(), {0}, 0);
}

DEVICE_TEST("an infinite element leaves a mean, but no variance") {
  for (const int64_t length : {4, 4000}) {
    const Tensor x = ones({length});
    x[1].fill_(INFINITY);
    CHECK_VALUES(var_mean(x).var, {NAN});
    CHECK_VALUES(var_mean(x).mean, {INFINITY});
  }
}

DEVICE_TEST("the dtypes of results") {
  const Tensor bytes = full({300}, 200, {.dtype = uint8});
  CHECK_EQ(bytes.sum().item<int64_t>(), 60000);
  CHECK_EQ((bytes > 0).sum().item<int64_t>(), 300);
  CHECK_VALUES((bytes > 0).mean({.dtype = float32}), {1});
  CHECK_VALUES(tensor({1.9, 1.9}).sum({.dtype = int32}), {2});
  CHECK_EQ(bytes.amax().dtype(), uint8);
  CHECK_EQ(bytes.any().dtype(), uint8);
  CHECK_VALUES(tensor({true, false}).min(0).indices, {1});
  CHECK_VALUES(count_nonzero(tensor({{0.0, 0.5}, {NAN, 2.0}}), 1), {1, 2});

  const Tensor half = ones({2}, {.dtype = bfloat16});
  const Autocast autocast;
  CHECK_EQ(half.sum().dtype(), float32);
  CHECK_EQ(vector_norm(half).dtype(), float32);
  CHECK_EQ(half.mean().dtype(), bfloat16);
}

DEVICE_TEST("extremes take NaN, and the first of equals") {
  const Tensor x = tensor({{1.0, 3.0, 3.0}, {2.0, NAN, NAN}});
  CHECK_VALUES(x.amin(1), {1, NAN});
  CHECK_VALUES(x.argmax(1), {1, 1});
  CHECK_VALUES(x.argmin(1), {0, 1});
  CHECK_VALUES(x.t().argmax(), {3});
  CHECK_VALUES(tensor({int64_t{0}, INT64_MIN, INT64_MAX}).argmin(), {1});
  CHECK_VALUES(full({3}, -INFINITY).argmax(), {0});

  const Tensor wide = zeros({3, 70'000});
  wide.narrow(1, 41'234, 20'000).fill_(1);
  CHECK_VALUES(wide.argmax(1), {41'234, 41'234, 41'234}, 0);
  CHECK_VALUES(wide.t().contiguous().max(0).indices, {41'234, 41'234, 41'234}, 0);
  // One row, as in decoding, is split over blocks.
  const Tensor logits = wide[0].narrow(0, 20'000, 32'000).to(bfloat16);
  CHECK_VALUES(logits.max(0).indices, {21'234}, 0);
  logits.narrow(0, 31'000, 5).fill_(NAN);
  CHECK_VALUES(logits.max(0).indices, {31'000}, 0);
}

DEVICE_TEST("gradients at ties and zeros are PyTorch's") {
  const auto slope = [](const TensorLiteral& values, Tensor (*function)(const Tensor&)) {
    const Tensor x = tensor(values, {.requires_grad = true});
    function(x).sum().backward();
    return x.grad();
  };
  CHECK_VALUES(slope({3.0, 1.0, 3.0}, [](const Tensor& x) { return x.amax(); }), {0.5, 0, 0.5});
  CHECK_VALUES(slope({3.0, 1.0, 3.0}, [](const Tensor& x) { return x.max(0).values; }), {1, 0, 0});
  CHECK_VALUES(slope({2.0, 0.0, 3.0}, [](const Tensor& x) { return x.prod(); }), {0, 6, 0});
  CHECK_VALUES(slope({2.0, 2.0}, [](const Tensor& x) { return x.std(); }), {0, 0});
  CHECK_VALUES(slope({0.0, 0.0}, [](const Tensor& x) { return vector_norm(x); }), {0, 0});
  CHECK_VALUES(slope({0.0, 0.0}, [](const Tensor& x) { return normalize(x, {.dim = 0, .eps = 0.5}); }), {2, 2});
  CHECK_VALUES(slope({-INFINITY, 0.0}, [](const Tensor& x) { return x.logsumexp(); }), {0, 1});
}

DEVICE_TEST("reductions over nothing") {
  const Tensor none = zeros({2, 0});
  CHECK_VALUES(none.sum(1), {0, 0});
  CHECK_VALUES(none.prod(1), {1, 1});
  CHECK_VALUES(none.mean(), {NAN});
  CHECK_VALUES(none.var(), {NAN});
  CHECK_VALUES(none.logsumexp(), {-INFINITY});
  CHECK_VALUES(none.all(), {1});
  CHECK_VALUES(none.any(), {0});
  CHECK_EQ(none.amax(0).shape(), Shape{0});
  CHECK_REFUSES(none.amax(1), "amax", "[2, 0]");
  CHECK_REFUSES(none.argmin(), "argmin", "nothing");
}

DEVICE_TEST("a result is a tensor of its own, which can be written to") {
  const Tensor x = tensor({1.0, 2.0}, {.requires_grad = true});
  Tensor loss = x.prod();
  loss += x.sum();
  loss.backward();
  CHECK_VALUES(x.grad(), {3, 2});
}

TEST_CASE("bad arguments to reductions are refused") {
  const Tensor x = ones({2, 3});
  CHECK_REFUSES(x.sum(2), "sum", "2");
  CHECK_REFUSES(x.sum({1, -1}), "sum");
  CHECK_REFUSES(x.to(int64).mean(), "mean", "int64", "dtype");
  CHECK_REFUSES(x.to(int64).var(), "var", "int64");
  CHECK_REFUSES(x.argmax({0, 1}), "argmax", "one dimension");
  CHECK_REFUSES(vector_norm(x, {.dtype = float16}), "vector_norm", "narrower");
  CHECK_REFUSES(cosine_similarity(x, x.t()), "cosine_similarity", "[3, 2]");
}
