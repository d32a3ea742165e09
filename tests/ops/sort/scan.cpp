#include "reel/ops/scan/scan.h"

#include "reel/autograd/autocast.h"
#include "reel/autograd/gradcheck.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

OP_TABLE("scan") {
  return {
      {"cumsum", [](In x) { return cumsum(x[0], 1); }, {real({2, 4, 3})}},
      {"cumsum: in chunks", [](In x) { return cumsum(x[0], 0); }, {real({1100, 3})}, {.large = true}},
      {"cumprod", [](In x) { return cumprod(x[0], -1); }, {real({2, 5})}},
      {"cumprod: in chunks", [](In x) { return cumprod(x[0], 1); }, {real({2, 1100, 2}, 0.97, 1.03)}, {.large = true}},
  };
}

DEVICE_TEST("long running sums and their gradients are exact") {
  const Tensor counts = arange(1, 20002);
  CHECK_CLOSE(cumsum(counts, 0) * 2, counts * (counts + 1), 0);
  const Tensor x = zeros({2, 20001, 2}, {.requires_grad = true});
  x.cumsum(1).sum().backward();
  CHECK_CLOSE(x.grad(), (20002 - counts).unsqueeze(1).expand({2, 20001, 2}), 0);
}

TEST_CASE("on the CPU a running sum of non-negative terms never falls, and zeros leave it as it is") {
  for (const DType dtype : {float32, float64}) {
    const Tensor terms = (20 * sin(arange(6000, {.dtype = dtype}) * 1.7)).exp().view({3000, 2});
    const Tensor sums = cat({terms, zeros_like(terms)}).cumsum(0);
    CHECK(sums.narrow(0, 1, 5999).ge(sums.narrow(0, 0, 5999)).all().item<bool>());
    CHECK(sums.narrow(0, 3000, 3000).eq(sums[2999]).all().item<bool>());
  }
  CHECK_VALUES(full({1000000}, 0.1).cumsum(0)[-1], {100000}, 1e-7);
}

DEVICE_TEST("the derivatives of cumprod are right at zeros") {
  const Tensor x = tensor({2.0, 0.0, 3.0, 0.0, 5.0}, {.dtype = float64, .requires_grad = true});
  x.cumprod(0).sum().backward();
  CHECK_VALUES(x.grad(), {1, 8, 0, 0, 0});
  autograd::gradgradcheck([](const Tensor& v) { return v.cumprod(0); }, x);
}

DEVICE_TEST("scans widen as PyTorch's do") {
  CHECK(cumsum(tensor({true, true}), 0).dtype() == int64);
  CHECK_VALUES(cumprod(full({3}, 100, {.dtype = int8}), 0), {100, 1e4, 1e6});
  CHECK_VALUES(cumsum(tensor({1.5, 1.5}), 0, {.dtype = int32}), {1, 2});
  CHECK_VALUES(cumsum(ones({4096}, {.dtype = float16}), 0)[-1], {4096});
  const Autocast autocast;
  CHECK(cumsum(ones({2}, {.dtype = bfloat16}), 0).dtype() == float32);
}

DEVICE_TEST("scans of 0-d and empty tensors, and bad arguments") {
  CHECK_CLOSE(cumprod(tensor(3.0), -1), tensor(3.0));
  const Tensor nothing = zeros({2, 0}, {.requires_grad = true});
  cumprod(nothing, 1).sum().backward();
  CHECK_EQ(nothing.grad().shape(), (Shape{2, 0}));
  CHECK_REFUSES(cumsum(ones({2}), 1), "cumsum", "1");
  CHECK_REFUSES(cumprod(Tensor(), 0), "cumprod", "input");
}
