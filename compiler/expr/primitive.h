#pragma once

#include "reel/compiler/schedule/loop_nest.h"

namespace reel::detail {

/// A formula over a space of elements. Its operands are the tensor inputs and then one for each output, which is
/// absent if that output is not wanted; its arguments are the number inputs.
class Expression final : public PrimitiveOf<Expression> {
 public:
  /// An Input without its tensor or value.
  struct Parameter {
    Input::Kind kind;
    bool is_exact;
    DType dtype;  ///< of a number
    int32_t dim;  ///< of a coordinate
  };

  [[nodiscard]] const char* name() const override { return formula->name; }
  void describe(Key& key) const override;
  [[nodiscard]] PlanPtr prepare_cpu(Operands operands) const override;
  REEL_IF_CUDA([[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override;)

  /// The typed graph and its ports, for these operands.
  [[nodiscard]] Problem problem(Operands operands) const;

  std::shared_ptr<const FormulaState> formula;
  SmallVector<Parameter, 8> parameters;
  SmallVector<Per, 4> outputs;
  DType dtype = float32;
  Shape shape;
  Dims over;
};

namespace cpu {
PlanPtr prepare_expression(const LoopNest& whole);
}

}  // namespace reel::detail
