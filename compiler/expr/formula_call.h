#pragma once

#include "reel/compiler/expr/graph.h"

namespace reel::detail {

/// What evaluate() launches: a formula with the kinds of its arguments. That is cheap to make and to look up; lower()
/// turns it into a region when a plan or a recording needs one. Its operands are the tensor inputs and then one for
/// each output, which is absent if that output is not wanted. Its arguments are the number inputs.
struct FormulaCall final : PrimitiveOf<FormulaCall> {
  /// An Input without its tensor or value.
  struct Parameter {
    Input::Kind kind;
    bool is_exact;
    DType dtype;  ///< of a number
    int32_t dim;  ///< of a coordinate
  };

  [[nodiscard]] const char* name() const override { return formula->name; }

  void describe(Key& key) const override { describe_without_shape(key << shape); }

  void describe_without_shape(Key& key) const {
    key << (formula->id << 8 | static_cast<uint64_t>(dtype)) << over;
    for (const Parameter& parameter : parameters) {
      key << (int64_t{parameter.dim} << 24 | static_cast<int64_t>(parameter.kind) << 16 |
              static_cast<int64_t>(parameter.dtype) << 8 | int64_t{parameter.is_exact});
    }
    for (const Per per : outputs) key << per;
  }

  std::shared_ptr<const FormulaState> formula;
  SmallVector<Parameter, 8> parameters;
  SmallVector<Per, 4> outputs;
  DType dtype = float32;
  Shape shape;
  Dims over;
};

}  // namespace reel::detail
