#pragma once

#include "reel/autograd/derivative.h"
#include "reel/autograd/record.h"
#include "reel/compiler/expr/formula.h"

namespace reel::detail {

/// How the gradients of a formula's inputs are computed, for arguments of certain shapes and dtypes: what the tape
/// saves, and what the backward pass launches. It never changes, so all such uses of the formula share one.
class Pullback final : public RefCounted {
 public:
  /// What a parameter of a backward formula is bound to.
  struct Argument {
    enum class Kind : uint8_t { number, saved_input, saved_output, gradient };

    Kind kind;
    size_t index;  ///< among the inputs that are no tensors, the saved tensors, or the outputs
    bool is_exact = false;
  };

  /// One launch.
  struct Step {
    const Derivative::Part* part;
    Mask inputs;  ///< whose gradients it gives, in their order
    Evaluation how;
    std::vector<Argument> arguments{};
    bool sums = false;  ///< whether it sums them to their inputs' shapes
  };

  /// An input's gradient that is an output's, or zero.
  struct Shortcut {
    size_t input;
    std::optional<size_t> output;
  };

  struct Schedule {
    std::vector<Shortcut> shortcuts;
    std::vector<Step> steps;
  };

  /// `wanted` are the inputs that require a gradient.
  Pullback(const Formula& formula, const Inputs& inputs, const TensorList& outputs, const Evaluation& how, Mask wanted);

  /// The saved inputs come before the saved outputs.
  [[nodiscard]] bool saves_input(size_t input) const { return has(saved_inputs_, input); }
  [[nodiscard]] bool saves_output(size_t output) const { return has(saved_outputs_, output); }

  /// `numbers` are the inputs that are no tensors.
  [[nodiscard]] autograd::Grads gradients(const autograd::Backward& backward, std::span<const Input> numbers) const;

 private:
  struct Parameter {
    Shape shape;
    DType dtype;
    bool is_exact;
  };

  [[nodiscard]] bool spans_a_row(const Shape& shape) const;
  [[nodiscard]] bool varies(const Input& input) const;
  [[nodiscard]] size_t output_count() const { return formula_->graph.outputs.size(); }

  [[nodiscard]] Schedule schedule(const DerivativeRequest& request) const;
  [[nodiscard]] Step step_with_rows(const Derivative& derivative, Mask inputs) const;
  [[nodiscard]] Step step_with_sums(const Derivative& derivative, Mask inputs) const;
  [[nodiscard]] Argument argument_for(size_t source) const;

  [[nodiscard]] autograd::Grads follow(const Schedule& schedule, const autograd::Backward& backward,
                                       std::span<const Input> numbers) const;
  [[nodiscard]] Tensor widened(Tensor gradient, size_t input) const;

  std::shared_ptr<FormulaState> formula_;
  std::vector<Parameter> parameters_;
  Shape shape_;
  Dims over_;
  DType dtype_;
  Mask tensors_ = 0;
  Mask saved_inputs_ = 0;
  Mask saved_outputs_ = 0;
  DerivativeRequest request_;
  Schedule usual_;  ///< if all outputs have a gradient, and all that are wanted are needed
};

}  // namespace reel::detail
