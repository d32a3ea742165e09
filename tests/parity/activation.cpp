#include "reel/ops/activation/activation.h"

#include "parity/parity.h"
#include "reel/ops/softmax/softmax.h"

namespace reel::parity {
namespace {

Function plain(Tensor (*function)(const Tensor&)) {
  return [function](Args& a) -> TensorList { return {function(a.tensor("input"))}; };
}

template <class Options>
Function with(Tensor (*function)(const Tensor&, const Options&), std::type_identity_t<Options (*)(Args&)> options) {
  return [=](Args& a) -> TensorList { return {function(a.tensor("input"), options(a))}; };
}

InplaceOptions inplace(Args& a) { return {a.flag("inplace")}; }
EluOptions alpha(Args& a) { return {a.real("alpha", 1), a.flag("inplace")}; }
ShrinkOptions lambd(Args& a) { return {a.real("lambd", 0.5)}; }

Function over_dim(Tensor (*function)(const Tensor&, const Dims&, const DTypeOptions&)) {
  return [function](Args& a) -> TensorList {
    DTypeOptions options;
    for (const DType dtype : {float16, bfloat16, float32, float64}) {
      const std::string name = a.text("dtype");
      if (name == to_string(dtype) || name == "torch." + to_string(dtype)) options.dtype = dtype;
    }
    return {function(a.tensor("input"), a.integers("dim"), options)};
  };
}

const Functions activations{
    {"celu", with(celu, alpha)},
    {"elu", with(elu, alpha)},
    {"gelu", with(gelu, [](Args& a) -> GeluOptions { return {a.text("approximate", "none")}; })},
    {"glu", with(glu, [](Args& a) -> GluOptions { return {a.integer("dim", -1)}; })},
    {"hardshrink", with(hardshrink, lambd)},
    {"hardsigmoid", with(hardsigmoid, inplace)},
    {"hardswish", with(hardswish, inplace)},
    {"hardtanh",
     with(hardtanh,
          [](Args& a) -> HardtanhOptions { return {a.real("min_val", -1), a.real("max_val", 1), a.flag("inplace")}; })},
    {"leaky_relu",
     with(leaky_relu, [](Args& a) -> LeakyReluOptions { return {a.real("negative_slope", 0.01), a.flag("inplace")}; })},
    {"log_softmax", over_dim(log_softmax)},
    {"logsigmoid", plain(logsigmoid)},
    {"mish", with(mish, inplace)},
    {"prelu", [](Args& a) -> TensorList { return {prelu(a.tensor("input"), a.tensor("weight"))}; }},
    {"relu",
     [](Args& a) -> TensorList { return {a.flag("inplace") ? a.tensor("input").relu_() : a.tensor("input").relu()}; }},
    {"relu6", with(relu6, inplace)},
    {"selu", with(selu, inplace)},
    {"sigmoid", [](Args& a) -> TensorList { return {a.tensor("input").sigmoid()}; }},
    {"silu", with(silu, inplace)},
    {"softmax", over_dim(softmax)},
    {"softmin", over_dim(softmin)},
    {"softplus",
     with(softplus, [](Args& a) -> SoftplusOptions { return {a.real("beta", 1), a.real("threshold", 20)}; })},
    {"softshrink", with(softshrink, lambd)},
    {"softsign", plain(softsign)},
    {"tanh", [](Args& a) -> TensorList { return {a.tensor("input").tanh()}; }},
    {"tanhshrink", plain(tanhshrink)},
    {"threshold", [](Args& a) -> TensorList {
       return {threshold(a.tensor("input"), a.real("threshold"), a.real("value"), inplace(a))};
     }}};

}  // namespace
}  // namespace reel::parity
