#include "reel/ops/linear/linear.h"

#include "parity/parity.h"
#include "reel/nn/linear.h"

namespace reel::parity {
namespace {

Function of_two(Tensor (*op)(const Tensor&, const Tensor&), const char* second) {
  return [op, second](Args& a) -> TensorList { return {op(a.tensor("input"), a.tensor(second))}; };
}

Function with_addend(decltype(&addmm) op, const char* first, const char* second) {
  return [=](Args& a) -> TensorList {
    return {op(a.tensor("input"), a.tensor(first), a.tensor(second), {a.scalar("beta", 1), a.scalar("alpha", 1)})};
  };
}

const Functions functions{
    {"matmul", of_two(matmul, "other")},
    {"mm", of_two(mm, "mat2")},
    {"bmm", of_two(bmm, "mat2")},
    {"mv", of_two(mv, "vec")},
    {"dot", of_two(dot, "other")},
    {"outer", of_two(outer, "vec2")},
    {"addmm", with_addend(addmm, "mat1", "mat2")},
    {"baddbmm", with_addend(baddbmm, "batch1", "batch2")},
    {"linear", [](Args& a) -> TensorList { return {linear(a.tensor("input"), a.tensor("weight"), a.tensor("bias"))}; }},
    {"einsum", [](Args& a) -> TensorList { return {einsum(a.text("equation"), a.tensors("operands"))}; }},
};

const Modules modules{{"Linear", [](Args& init) -> Instance {
                         const auto layer =
                             std::make_shared<nn::Linear>(init.integer("in_features"), init.integer("out_features"),
                                                          nn::LinearOptions{init.flag("bias", true)});
                         return {layer, [layer](Args& a) -> TensorList { return {layer->forward(a.tensor("input"))}; }};
                       }}};

}  // namespace
}  // namespace reel::parity
