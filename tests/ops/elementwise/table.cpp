#include "reel/ops/elementwise/elementwise.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

OpRow unary(const char* name, Tensor (*op)(const Tensor&), double low = -2, double high = 2) {
  return {name, [op](In x) { return op(x[0]); }, {real({2, 3}, low, high)}};
}

/// The second operand broadcasts.
OpRow binary(const char* name, Tensor (*op)(const Tensor&, const TensorOrScalar&), double low = -2, double high = 2) {
  return {name, [op](In x) { return op(x[0], x[1]); }, {real({2, 3}, low, high), real({3}, low, high)}};
}

OpRow binary(const char* name, Tensor (*op)(const Tensor&, const Tensor&)) {
  return {name, [op](In x) { return op(x[0], x[1]); }, {real({2, 3}), real({2, 1})}};
}

}  // namespace

OP_TABLE("unary") {
  return {
      unary("abs", abs),
      unary("neg", neg),
      unary("sign", sign),
      unary("square", square),
      unary("relu", relu),
      unary("floor", floor, 1.1, 1.9),
      unary("ceil", ceil, -1.9, -1.1),
      unary("round", round, 0.6, 1.4),
      unary("trunc", trunc, -1.9, -1.1),
      unary("frac", frac, -1.9, -1.1),
      unary("reciprocal", reciprocal, 0.5),
      unary("sqrt", sqrt, 0.5),
      unary("rsqrt", rsqrt, 0.5),
      unary("exp", exp),
      unary("exp2", exp2),
      unary("expm1", expm1),
      unary("log", log, 0.5),
      unary("log2", log2, 0.5),
      unary("log10", log10, 0.5),
      unary("log1p", log1p, -0.5),
      unary("sin", sin),
      unary("cos", cos),
      unary("tan", tan, -1, 1),
      unary("asin", asin, -0.9, 0.9),
      unary("acos", acos, -0.9, 0.9),
      unary("atan", atan),
      unary("sinh", sinh),
      unary("cosh", cosh),
      unary("tanh", tanh),
      unary("asinh", asinh),
      unary("acosh", acosh, 1.2, 3),
      unary("atanh", atanh, -0.9, 0.9),
      unary("sigmoid", sigmoid),
      unary("erf", erf),
      {"nan_to_num", [](In x) { return nan_to_num(x[0]); }, {real({4})}},
  };
}

OP_TABLE("arithmetic") {
  const Sample matrix = real({2, 3});
  const Sample positive = real({3}, 0.5, 2);
  return {
      {"add", [](In x) { return x[0] + x[1]; }, {real({2, 1}), real({3})}},
      {"add with alpha", [](In x) { return add(x[0], x[1], {.alpha = -1.5}); }, {matrix, real({})}},
      {"sub", [](In x) { return sub(x[0], x[1], {.alpha = 2}); }, {matrix, positive}},
      {"numbers on the left", [](In x) { return 2 / (3 - x[0]); }, {matrix}},
      binary("mul", mul),
      {"div", [](In x) { return x[0] / x[1]; }, {matrix, positive}},
      {"floor_divide", [](In x) { return floor_divide(x[0], x[1]); }, {real({3}, -5.5, -4.5), real({3}, 3, 4)}},
      {"remainder", [](In x) { return x[0] % x[1]; }, {real({3}, -5.5, -4.5), real({3}, 3, 4)}},
      {"fmod", [](In x) { return fmod(x[0], x[1]); }, {real({3}, -5.5, -4.5), real({3}, 3, 4)}},
      binary("pow", pow, 0.5),
      {"pow of a number", [](In x) { return pow(2, x[0]); }, {matrix}},
      {"simple powers",
       [](In x) { return TensorList{x[0].pow(3), x[0].pow(-0.5), x[0].pow(-2), x[0].pow(1.7)}; },
       {positive}},
      binary("atan2", atan2),
      binary("logaddexp", logaddexp),
      binary("xlogy", xlogy, 0.5),
      {"lerp", [](In x) { return lerp(x[0], x[1], x[2]); }, {matrix, positive, real({2, 3}, 0, 1)}},
      {"addcmul", [](In x) { return addcmul(x[0], x[1], x[2], {.value = 0.5}); }, {matrix, matrix, positive}},
      {"addcdiv", [](In x) { return addcdiv(x[0], x[1], x[2], {.value = -2}); }, {matrix, matrix, positive}},
      {"in place, reading the old values",
       [](In x) { return (x[0] * 1).mul_(x[1]).sin_().div_(x[1]); },
       {matrix, positive}},
      {"in place with itself",
       [](In x) {
         const Tensor y = x[0] * 1;
         return y.mul_(y);
       },
       {matrix}},
      {"large, with a transposed operand",
       [](In x) { return x[0] * x[1].t(); },
       {real({67, 130}), real({130, 67})},
       {.large = true}},
  };
}

OP_TABLE("selection and comparison") {
  const Sample matrix = real({2, 3});
  return {
      binary("maximum", maximum),
      binary("minimum", minimum),
      {"clamp", [](In x) { return x[0].clamp(-0.3, 0.4); }, {matrix}},
      {"clamp between tensors", [](In x) { return x[0].clamp(x[1], x[2]); }, {matrix, real({3}), real({2, 1})}},
      binary("clamp_min", clamp_min),
      binary("clamp_max", clamp_max),
      {"where", [](In x) { return where(x[0], x[1], x[2]); }, {mask({2, 3}), matrix, real({3})}},
      {"masked_fill", [](In x) { return x[0].masked_fill(x[1], x[2]); }, {matrix, mask({3}), real({})}},
      {"comparisons as masks", [](In x) { return x[0] * ((x[0] < x[1]) ^ (x[0] >= 0)); }, {matrix, fixed({3})}},
  };
}
