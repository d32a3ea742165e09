// With the channels last, a convolution of single positions is a matrix product of its operands as they lie.
#include <array>
#include <optional>

#include "reel/compiler/ir/lower.h"
#include "reel/compiler/select/kernel.h"
#include "reel/compiler/select/select.h"
#include "reel/ops/conv/primitive.h"
#include "reel/ops/linear/primitive.h"

namespace reel::detail {
namespace {

/// As [positions, channels], if that is dense.
std::optional<Layout> as_matrix(const ConvArray& array) {
  int64_t elements = 1;
  for (const int d : {1, 4, 3, 2, 0}) {
    if (array.size[d] > 1 && array.stride[d] != elements) return {};
    elements *= array.size[d];
  }
  return Layout{{elements / array.size[1], array.size[1]}, {array.size[1], 1}, 0, float32};
}

Layout transposed(const Layout& matrix) {
  return {{matrix.shape[1], matrix.shape[0]}, {matrix.strides[1], matrix.strides[0]}, 0, matrix.dtype};
}

bool accepts(const Node& node) {
  const ConvProblem problem = node.core_as<Convolution>().problem(node.operands);
  for (size_t d = 0; d < 3; ++d) {
    if (problem.stride[d] != 1 || problem.padding[d] != 0) return false;
  }
  return node.operands[0].dtype() == float32 && problem.groups == 1 && problem.weight.volume() == 1 &&
         as_matrix(problem.input) && as_matrix(problem.weight) && as_matrix(problem.output);
}

PlanPtr build(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  const ConvProblem problem = convolution.problem(node.operands);
  const Use input{0, as_matrix(problem.input).value()};
  const Use weight{1, as_matrix(problem.weight).value()};
  const Use output{2, as_matrix(problem.output).value()};
  std::array<Use, MatrixProduct::slots> uses;
  if (convolution.pass() == ConvPass::forward) {
    uses = {output, input, {weight.buffer, transposed(weight.layout)}};
  } else if (convolution.pass() == ConvPass::backward_data) {
    uses = {input, output, weight};
  } else {
    uses = {weight, {output.buffer, transposed(output.layout)}, input};
  }
  uses[MatrixProduct::out].access = Access::write;
  uses[MatrixProduct::bias] = node.operands[conv_bias_operand];

  const std::shared_ptr<const Plan> product = select_plan(lower(MatrixProduct(1, 0), uses, node.device));
  return make_plan("cpu", product->workspace_bytes, [product, uses](const Run& run) {
    std::array<void*, MatrixProduct::slots> data{};
    for (size_t i = 0; i < data.size(); ++i) data[i] = uses[i].defined() ? run.data[uses[i].buffer] : nullptr;
    product->run({.data = data.data(), .workspace = run.workspace});
  });
}

const Register<Convolution> kernel(
    {.name = "pointwise", .platform = Platform::cpu, .is_untimed = true, .accepts = accepts, .build = build});

}  // namespace
}  // namespace reel::detail
