#include "reel/ops/elementwise/elementwise.h"

#include "parity/parity.h"

namespace reel::parity {
namespace {

Function unary(Tensor (*op)(const Tensor&)) {
  return [op](Args& a) -> TensorList { return {op(a.tensor("input"))}; };
}

Function of_tensors(Tensor (*op)(const Tensor&, const Tensor&)) {
  return [op](Args& a) -> TensorList { return {op(a.tensor("input"), a.tensor("other"))}; };
}

Function binary(Tensor (*op)(const Tensor&, const TensorOrScalar&), const char* second = "other") {
  return [=](Args& a) -> TensorList { return {op(a.tensor("input"), a.tensor_or_scalar(second))}; };
}

Function with_alpha(Tensor (*op)(const Tensor&, const TensorOrScalar&, const AlphaOptions&)) {
  return [op](Args& a) -> TensorList {
    return {op(a.tensor("input"), a.tensor_or_scalar("other"), {.alpha = a.scalar("alpha", 1)})};
  };
}

Function with_value(Tensor (*op)(const Tensor&, const Tensor&, const Tensor&, const ValueOptions&)) {
  return [op](Args& a) -> TensorList {
    return {op(a.tensor("input"), a.tensor("tensor1"), a.tensor("tensor2"), {.value = a.scalar("value", 1)})};
  };
}

std::optional<double> real_if_given(Args& a, const char* name) {
  return a.has(name) ? std::optional(a.real(name)) : std::nullopt;
}

TensorList run_clamp(Args& a) {
  const Tensor input = a.tensor("input");
  if (a.is_tensor("min") || a.is_tensor("max")) return {clamp(input, a.tensor("min"), a.tensor("max"))};
  const auto bound = [&](const char* name) { return a.has(name) ? std::optional(a.scalar(name)) : std::nullopt; };
  return {clamp(input, bound("min"), bound("max"))};
}

TensorList run_div(Args& a) {
  return {div(a.tensor("input"), a.tensor_or_scalar("other"), {.rounding_mode = a.text("rounding_mode")})};
}

TensorList run_pow(Args& a) {
  if (!a.is_tensor("input")) return {pow(a.scalar("input"), a.tensor("exponent"))};
  return {pow(a.tensor("input"), a.tensor_or_scalar("exponent"))};
}

TensorList run_remainder(Args& a) {
  if (!a.is_tensor("input")) return {a.scalar("input") % a.tensor("other")};
  return {remainder(a.tensor("input"), a.tensor_or_scalar("other"))};
}

TensorList run_round(Args& a) { return {round(a.tensor("input"), {.decimals = a.integer("decimals", 0)})}; }

TensorList run_lerp(Args& a) { return {lerp(a.tensor("input"), a.tensor("end"), a.tensor_or_scalar("weight"))}; }

TensorList run_masked_fill(Args& a) {
  return {masked_fill(a.tensor("input"), a.tensor("mask"), a.tensor_or_scalar("value"))};
}

TensorList run_where(Args& a) {
  return {where(a.tensor("condition"), a.tensor_or_scalar("input"), a.tensor_or_scalar("other"))};
}

TensorList run_nan_to_num(Args& a) {
  return {nan_to_num(a.tensor("input"), {a.real("nan", 0), real_if_given(a, "posinf"), real_if_given(a, "neginf")})};
}

TensorList run_isclose(Args& a) {
  return {
      isclose(a.tensor("input"), a.tensor("other"), {a.real("rtol", 1e-5), a.real("atol", 1e-8), a.flag("equal_nan")})};
}

const Functions elementwise{
    {"abs", unary(abs)},
    {"acos", unary(acos)},
    {"acosh", unary(acosh)},
    {"add", with_alpha(add)},
    {"addcdiv", with_value(addcdiv)},
    {"addcmul", with_value(addcmul)},
    {"asin", unary(asin)},
    {"asinh", unary(asinh)},
    {"atan", unary(atan)},
    {"atan2", of_tensors(atan2)},
    {"atanh", unary(atanh)},
    {"bitwise_and", binary(bitwise_and)},
    {"bitwise_not", unary(bitwise_not)},
    {"bitwise_or", binary(bitwise_or)},
    {"bitwise_xor", binary(bitwise_xor)},
    {"ceil", unary(ceil)},
    {"clamp", run_clamp},
    {"clamp_max", binary(clamp_max, "max")},
    {"clamp_min", binary(clamp_min, "min")},
    {"cos", unary(cos)},
    {"cosh", unary(cosh)},
    {"div", run_div},
    {"eq", binary(eq)},
    {"erf", unary(erf)},
    {"exp", unary(exp)},
    {"exp2", unary(exp2)},
    {"expm1", unary(expm1)},
    {"floor", unary(floor)},
    {"floor_divide", binary(floor_divide)},
    {"fmod", binary(fmod)},
    {"frac", unary(frac)},
    {"ge", binary(ge)},
    {"gt", binary(gt)},
    {"isclose", run_isclose},
    {"isfinite", unary(isfinite)},
    {"isinf", unary(isinf)},
    {"isnan", unary(isnan)},
    {"le", binary(le)},
    {"lerp", run_lerp},
    {"log", unary(log)},
    {"log10", unary(log10)},
    {"log1p", unary(log1p)},
    {"log2", unary(log2)},
    {"logaddexp", of_tensors(logaddexp)},
    {"logical_and", of_tensors(logical_and)},
    {"logical_not", unary(logical_not)},
    {"logical_or", of_tensors(logical_or)},
    {"logical_xor", of_tensors(logical_xor)},
    {"lt", binary(lt)},
    {"masked_fill", run_masked_fill},
    {"maximum", of_tensors(maximum)},
    {"minimum", of_tensors(minimum)},
    {"mul", binary(mul)},
    {"nan_to_num", run_nan_to_num},
    {"ne", binary(ne)},
    {"neg", unary(neg)},
    {"pow", run_pow},
    {"reciprocal", unary(reciprocal)},
    {"remainder", run_remainder},
    {"round", run_round},
    {"rsqrt", unary(rsqrt)},
    {"sign", unary(sign)},
    {"sin", unary(sin)},
    {"sinh", unary(sinh)},
    {"sqrt", unary(sqrt)},
    {"square", unary(square)},
    {"sub", with_alpha(sub)},
    {"tan", unary(tan)},
    {"trunc", unary(trunc)},
    {"where", run_where},
    {"xlogy", binary(xlogy)},
};

}  // namespace
}  // namespace reel::parity
