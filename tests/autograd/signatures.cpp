// A thread keeps what it has worked out for a call of a formula. These calls differ in only one thing from the last.
#include <thread>

#include "reel/autograd/apply.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::detail;

namespace {

const Formula& product() {
  static const Formula formula("product", [](Value a, Value b, Value c) { return a * b * c; });
  return formula;
}

}  // namespace

DEVICE_TEST("a formula's result follows each trait of its arguments and options") {
  const Tensor all = arange(12).to(float32);
  const Tensor square = all.slice(0, 0, 4).view({2, 2});
  for (int round = 0; round < 2; ++round) {
    CHECK_VALUES(evaluate(product(), {square, 2, 1}), {0, 2, 4, 6});
    CHECK_VALUES(evaluate(product(), {square, 3, 1}), {0, 3, 6, 9});
    CHECK_VALUES(evaluate(product(), {square, 0.5, 1}), {0, 0.5, 1, 1.5});
    CHECK_VALUES(evaluate(product(), {square.t(), 2, 1}), {0, 4, 2, 6});
    CHECK_VALUES(evaluate(product(), {all.slice(0, 1, 5).view({2, 2}), 2, 1}), {2, 4, 6, 8});
    CHECK_VALUES(evaluate(product(), {square, Input::coordinate(0), 1}), {0, 0, 2, 3});
    CHECK_VALUES(evaluate(product(), {square, Input::coordinate(1), 1}), {0, 1, 0, 3});
    CHECK_VALUES(evaluate(product(), {square, Input::flat_index(), 1}), {0, 1, 4, 9});
    CHECK(evaluate(product(), {square.to(float64), 2, 1}).dtype() == float64);
    CHECK(evaluate(product(), {square, 2, 1}, {.dtype = int64}).dtype() == int64);
    CHECK(evaluate(product(), {square, 2, 1}, {.outputs = {{Per::element, float16}}}).dtype() == float16);
    CHECK(evaluate(product(), {square, 2, 1}, {.shape = {3, 2, 2}}).shape() == Shape{3, 2, 2});
    CHECK(evaluate(product(), {1, 2, 3}).device() == default_device());
    CHECK_REFUSES(evaluate(product(), {square, Tensor(), 1}), "product", "undefined");
    const DefaultDevice cpu("cpu");
    CHECK(evaluate(product(), {1, 2, 3}).device().is_cpu());
  }
}

DEVICE_TEST("a target that overlaps an input is noticed after a call in which it did not") {
  const Tensor x = arange(8).to(float32);
  evaluate_into({x.slice(0, 4, 8)}, product(), {x.slice(0, 0, 4), 2, 1});
  evaluate_into({x.slice(0, 1, 5)}, product(), {x.slice(0, 0, 4), 2, 1});
  CHECK_VALUES(x, {0, 0, 2, 4, 6, 2, 4, 6});
}

DEVICE_TEST("uses of one formula keep their own numbers, and their own inputs with gradients") {
  const Tensor a = full({2}, 2.0, {.requires_grad = true});
  const Tensor b = full({2}, 3.0, {.requires_grad = true});
  const Tensor sum = apply(product(), {a, b.detach(), 1}) + apply(product(), {a.detach(), b, 10}) +
                     apply(product(), {a, b, 100}) + apply(product(), {a, b, 1000});
  sum.sum().backward();
  CHECK_VALUES(a.grad(), {3303, 3303});
  CHECK_VALUES(b.grad(), {2220, 2220});
}

TEST_CASE("a tape outlives its thread, and what that thread had kept") {
  const Tensor x = full({2}, 2.0, {.requires_grad = true});
  Tensor y;
  std::thread([&] {
    y = apply(product(), {x, x, 5});
    for (int64_t size = 1; size < 5000; ++size) (void)evaluate(product(), {1, 1, 1}, {.shape = {0, size}});
    y = apply(product(), {y, x, 3});
  }).join();
  y.sum().backward();
  CHECK_VALUES(x.grad(), {180, 180});
}
