#include <cmath>

#include "reel/autograd/autocast.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::testing;

namespace {

Tensor of(DType dtype, const Shape& shape = {2}) { return ones(shape, {.dtype = dtype}); }

/// The gradient of the sum of `function(values)`.
template <class Function>
Tensor slope(const TensorLiteral& values, const Function& function) {
  const Tensor x = tensor(values, {.dtype = float64, .requires_grad = true});
  function(x).sum().backward();
  return x.grad().defined() ? x.grad() : zeros_like(x);
}

}  // namespace

DEVICE_TEST("dtypes promote as in PyTorch") {
  CHECK_EQ((of(uint8) + of(int8)).dtype(), int16);
  CHECK_EQ((of(float16) + of(bfloat16)).dtype(), float32);
  CHECK_EQ((of(int64) * of(float16)).dtype(), float16);
  CHECK_EQ((of(float16) * of(float64, {})).dtype(), float16);
  CHECK_EQ((of(int32) * of(float64, {})).dtype(), float64);
  CHECK_EQ((of(int8) + 1).dtype(), int8);
  CHECK_EQ((of(int8) + 1.0).dtype(), float32);
  CHECK_EQ((of(bool_) + 1).dtype(), int64);
  CHECK_EQ((of(int32) / of(int32)).dtype(), float32);
  CHECK_EQ(of(int64).sqrt().dtype(), float32);
  CHECK_EQ(of(int16).clamp(0.5).dtype(), float32);
  CHECK_EQ(where(of(bool_), 1, 0).dtype(), int64);
  CHECK_EQ(where(of(bool_), of(bfloat16), 0.5).dtype(), bfloat16);
  CHECK_EQ(of(int32).masked_fill(of(bool_), 2.5).dtype(), int32);
  CHECK_EQ(of(bool_).square().dtype(), int64);
  CHECK_EQ(of(bool_).clamp_min(of(bool_)).dtype(), bool_);
  CHECK_VALUES(of(bool_) + of(bool_), {1, 1});
}

DEVICE_TEST("Autocast runs exponentials and powers in float32, except in place") {
  const Autocast autocast(bfloat16);
  CHECK_EQ(of(bfloat16).exp().dtype(), float32);
  CHECK_EQ(of(bfloat16).pow(2).dtype(), float32);
  CHECK_EQ(of(bfloat16).exp_().dtype(), bfloat16);
  CHECK_EQ((of(bfloat16).tanh() * 2).dtype(), bfloat16);
  CHECK_EQ(of(float64).log().dtype(), float64);
}

DEVICE_TEST("integers are exact, wrap, and never trap") {
  const Tensor x = tensor({7, -7});
  CHECK_VALUES(x % 3, {1, 2});
  CHECK_VALUES(fmod(x, 3), {1, -1});
  CHECK_VALUES(floor_divide(x, 2), {3, -4});
  CHECK_VALUES(div(x, 2, {.rounding_mode = "trunc"}), {3, -3});
  CHECK_VALUES(x % 0, {0, 0});
  CHECK_VALUES(floor_divide(x, zeros_like(x)), {0, 0});
  CHECK_VALUES(x / 0, {INFINITY, -INFINITY});

  const Tensor lowest = tensor(INT64_MIN);
  CHECK_EQ(floor_divide(lowest, -1).item<int64_t>(), INT64_MIN);
  CHECK_EQ((lowest % -1).item<int64_t>(), 0);
  CHECK_EQ((lowest + 1).floor().abs().item<int64_t>(), INT64_MAX);
  CHECK_EQ(tensor(3).pow(39).item<int64_t>(), 4052555153018976267);
  CHECK_VALUES(tensor({250}, {.dtype = uint8}) + 10, {4});
  CHECK_VALUES(tensor({1, 2, -1}).pow(tensor({-3})), {1, 0, -1});
}

DEVICE_TEST("comparisons, logic and bits") {
  const Tensor x = tensor({1.0, NAN, 3.0});
  CHECK_VALUES(x == x, {1, 0, 1});
  CHECK_VALUES(x != 1, {0, 1, 1});
  CHECK_VALUES(2 < x, {0, 0, 1});
  CHECK_VALUES(3 >= x, {1, 0, 1});
  CHECK_VALUES(!tensor({0.0, NAN}), {1, 0});
  CHECK_VALUES(logical_xor(tensor({0, 2, 2}), tensor({0.5, 0.5, 0.0})), {1, 0, 1});
  CHECK_VALUES(tensor({1.0, INFINITY, NAN}).isfinite(), {1, 0, 0});
  CHECK_VALUES(tensor({2}) > 1.5, {1});
  CHECK_VALUES(full({1}, 0.1, {.dtype = bfloat16}) == 0.1, {1});
  CHECK_VALUES(~tensor({0, 5}), {-1, -6});
  CHECK_VALUES(~tensor({true, false}), {0, 1});
  CHECK_VALUES((tensor({6}) & 3) | 8, {10});
  CHECK_EQ(((x > 0) & (x < 2)).dtype(), bool_);

  CHECK(equal(tensor({1, 2}), tensor({1.0, 2.0})));
  CHECK_FALSE(equal(tensor({1, 1}), tensor({1})));
  CHECK_FALSE(equal(x, x));
  CHECK(equal(zeros({0}), zeros({0})));
  CHECK(allclose(x, x + 1e-6, {.equal_nan = true}));
  CHECK_FALSE(allclose(x, x));
  CHECK_VALUES(isclose(tensor({INFINITY, 1e30, 1.0}), tensor({INFINITY, INFINITY, 1.1})), {1, 0, 0});
}

DEVICE_TEST("values at the edges") {
  CHECK_VALUES(tensor({0.5, 1.5, 2.5, -0.5}).round(), {0, 2, 2, 0});
  CHECK_VALUES(round(tensor({1.26, 149.0}), {.decimals = 1}), {1.3, 149});
  CHECK_VALUES(round(tensor({149.0}), {.decimals = -2}), {100});
  CHECK_VALUES(tensor({NAN, -1.0}).relu(), {NAN, 0});
  CHECK_VALUES(tensor({NAN, 5.0}).clamp(2, 1), {NAN, 1});
  CHECK_VALUES(tensor({-200.0, 200.0}).sigmoid(), {0, 1});
  CHECK_VALUES(asinh(tensor({-1e30, 0.0})), {-69.7706999, 0});
  CHECK_VALUES(logaddexp(tensor({-INFINITY, 1000.0}), tensor({-INFINITY, 1000.0})), {-INFINITY, 1000.693147});
  CHECK_VALUES(xlogy(tensor({0.0}), 0), {0});
  CHECK_VALUES(tensor({NAN, INFINITY, -INFINITY}).to(float16).nan_to_num({.neginf = -1}), {0, 65504, -1});
  CHECK_EQ(lerp(tensor(1e8), tensor(0.1), 1).item<float>(), 0.1F);
}

DEVICE_TEST("gradients at kinks are PyTorch's") {
  CHECK_VALUES(slope({0.0}, [](const Tensor& x) { return x.abs() + x.relu(); }), {0});
  CHECK_VALUES(slope({0.0, 1.0, 2.0}, [](const Tensor& x) { return x.clamp(0, 1); }), {1, 1, 0});
  CHECK_VALUES(slope({1.0, 2.0}, [](const Tensor& x) { return maximum(x, ones_like(x)); }), {0.5, 1});
  CHECK_VALUES(slope({0.0}, [](const Tensor& x) { return x.pow(0) + x.pow(1) + x.pow(2); }), {1});
  CHECK_VALUES(slope({2.0}, [](const Tensor& x) { return pow(0, x); }), {0});
  CHECK_VALUES(slope({0.0}, [](const Tensor& x) { return x.sqrt(); }), {INFINITY});
  CHECK_VALUES(slope({NAN, 1.0}, [](const Tensor& x) { return x.nan_to_num(); }), {0, 1});
  CHECK_VALUES(slope({0.0}, [](const Tensor& x) { return asinh(x); }), {1});
  CHECK_VALUES(slope({1.0}, [](const Tensor& x) { return acosh(x); }), {INFINITY});
}

DEVICE_TEST("writes in place keep the tensor and its dtype") {
  Tensor x = tensor({1.0, 2.0}, {.dtype = float16});
  const Tensor same = x;
  x += tensor({1.0, 1.0}, {.dtype = float64});
  x *= 3;
  x -= 2;
  x /= 2;
  CHECK(x.is_same(same));
  CHECK_EQ(x.dtype(), float16);
  CHECK_VALUES(same, {2, 3.5});

  const Tensor square = arange(4).view({2, 2});
  CHECK_VALUES(square.add_(square.t()), {0, 3, 3, 6});
}

DEVICE_TEST("bad operands are refused, and leave the target as it was") {
  const Tensor whole = tensor({1, 2});
  CHECK_REFUSES(of(float32, {2, 3}) + of(float32, {4}), "add", "[2, 3]", "[4]");
  CHECK_REFUSES(whole * Tensor(), "mul", "undefined");
  CHECK_REFUSES(whole.div_(2), "div", "float32", "int64");
  CHECK_REFUSES(whole.exp_(), "exp", "int64");
  CHECK_REFUSES(whole.add_(of(int64, {3, 2})), "add", "[3, 2]");
  CHECK_REFUSES(whole.add(whole, {.alpha = 0.5}), "add", "alpha");
  CHECK_REFUSES(whole.pow(-1), "pow", "negative");
  CHECK_REFUSES(whole.div(2, {.rounding_mode = "ceil"}), "div", "ceil", "floor");
  CHECK_REFUSES(whole.clamp(std::nullopt, std::nullopt), "clamp", "min");
  CHECK_REFUSES(1 - of(bool_), "sub", "bool");
  CHECK_REFUSES(-of(bool_), "neg", "bool");
  CHECK_REFUSES(of(float32) & 1, "bitwise_and", "float32");
  CHECK_REFUSES(where(whole, 1, 2), "where", "bool");
  CHECK_REFUSES(of(float16).masked_fill(of(bool_), -1e9), "masked_fill", "float16");
  CHECK_REFUSES(ones({2}, {.requires_grad = true}).mul_(2), "mul", "leaf");
  CHECK_VALUES(whole, {1, 2});
}

GPU_TEST("devices do not mix, except for a CPU tensor without dimensions") {
  CHECK_VALUES(ones({2}) * tensor(3.0, {.device = "cpu"}), {3, 3});
  CHECK_REFUSES(ones({2}) * ones({2}, {.device = "cpu"}), "mul", "cpu", "cuda");
}
