#include "reel/compiler/expr/primitive.h"

#include "reel/runtime/backend.h"
#include "reel/tensor/layout.h"

namespace reel::detail {

void Expression::describe(Key& key) const {
  key << (formula->id << 8 | static_cast<uint64_t>(dtype)) << shape << over;
  for (const Parameter& parameter : parameters) {
    key << (int64_t{parameter.dim} << 24 | static_cast<int64_t>(parameter.kind) << 16 |
            static_cast<int64_t>(parameter.dtype) << 8 | int64_t{parameter.is_exact});
  }
  for (const Per per : outputs) key << per;
}

Problem Expression::problem(Operands operands) const {
  Problem made{.graph = {}, .inputs = {}, .outputs = {}, .shape = shape, .over = over};
  int64_t next_operand = 0;
  int64_t next_argument = 0;
  const auto operand_port = [&] {
    const Operand& operand = operands[next_operand];
    return Port{Port::Kind::operand, next_operand++, operand.dtype(), broadcast_strides(*operand.layout, shape),
                operand.alignment()};
  };

  std::vector<DType> stored;
  std::vector<DType> wanted;
  for (const Parameter& parameter : parameters) {
    Port port{.kind = Port::Kind::position, .strides = Strides(shape.size(), 0)};
    if (parameter.kind == Input::Kind::tensor) {
      port = operand_port();
    } else if (parameter.kind == Input::Kind::number) {
      port = {Port::Kind::argument, next_argument++, parameter.dtype, port.strides};
    } else if (parameter.kind == Input::Kind::flat_index) {
      port.strides = contiguous_strides(shape);
    } else if (!shape.empty()) {
      port.strides[parameter.dim] = 1;
    }
    const bool is_mask = parameter.kind == Input::Kind::tensor && port.dtype == bool_;
    stored.push_back(port.dtype);
    wanted.push_back(math_dtype(parameter.is_exact || is_mask ? port.dtype : dtype));
    made.inputs.push_back(std::move(port));
  }

  made.graph = typed(formula->graph, stored, wanted, dtype == float64 ? float64 : float32);
  const std::vector<TermId> results = std::exchange(made.graph.outputs, {});
  for (size_t i = 0; i < results.size(); ++i) {
    if (!operands[next_operand].defined()) {
      ++next_operand;
      continue;
    }
    made.graph.outputs.push_back(results[i]);
    made.outputs.push_back(operand_port());
    made.outputs.back().per_row = outputs[i] == Per::row;
  }
  return made;
}

PlanPtr Expression::prepare_cpu(Operands operands) const {
  return cpu::prepare_expression(LoopNest(problem(operands)));
}

#if REEL_WITH_CUDA
PlanPtr Expression::prepare_cuda(Operands operands) const {
  return cuda::prepare_expression(name(), LoopNest(problem(operands)));
}
#endif

}  // namespace reel::detail
