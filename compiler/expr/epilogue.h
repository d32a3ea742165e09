#pragma once

#include "reel/compiler/expr/graph.h"

namespace reel::detail {

/// Elementwise work on the result of a primitive. All of its tensors have the result's dtype and dense layout.
struct Epilogue {
  static constexpr size_t most_sides = 2;

  /// Typed, with one output. Input 0 is the result, rounded to `dtype`, and the others are the sides.
  Graph graph;
  DType dtype = float32;
  size_t result = 0;      ///< which operand it is
  size_t first_side = 0;  ///< The sides follow the primitive's own operands.
  size_t sides = 0;
  /// The result is stored too, and the output goes to one more operand. Otherwise it takes the result's place.
  bool keeps_result = false;

  [[nodiscard]] size_t output() const { return keeps_result ? first_side + sides : result; }
  /// Whether it is the very formula `function`, for a vendor that offers only a few.
  [[nodiscard]] bool is(Value (*function)(Value)) const;
};

/// A second base of a primitive that can do an epilogue before it stores its result.
class TakesEpilogue {
 public:
  virtual ~TakesEpilogue() = default;

  [[nodiscard]] virtual bool takes(const Epilogue& epilogue) const = 0;
  /// Null if no kernel does it for these operands.
  REEL_IF_CUDA([[nodiscard]] virtual PlanPtr prepare_cuda_with(const Epilogue& epilogue, Operands operands) const = 0;)
};

/// `primitive`, which takes `epilogue`, and then that. It is one kernel on a GPU, unless two are timed to be faster.
std::shared_ptr<const Primitive> with_epilogue(const char* name, std::shared_ptr<const Primitive> primitive,
                                               Epilogue epilogue);

}  // namespace reel::detail
