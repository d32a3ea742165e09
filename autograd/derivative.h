#pragma once

#include "reel/compiler/expr/graph.h"

// Symbolic differentiation of formulas.
namespace reel::detail {

/// A set of a formula's inputs or outputs.
using Mask = uint64_t;
inline constexpr size_t mask_bits = 64;
constexpr bool has(Mask mask, size_t position) { return (mask >> position & 1) != 0; }
constexpr Mask bit(size_t position) { return Mask{1} << position; }

/// What a derivative depends on besides the formula.
struct DerivativeRequest {
  Mask varying_inputs = 0;  ///< by their shapes, along a row
  Mask varying_outputs = 0;
  Mask real_outputs = 0;       ///< the others can neither have a gradient nor stand in for a term
  Mask outputs_with_grad = 0;  ///< those that have a gradient
  Mask wanted_inputs = 0;

  friend auto operator<=>(const DerivativeRequest&, const DerivativeRequest&) = default;
};

/// The gradients of a formula's inputs as functions of its sources: the inputs, the outputs, and the outputs'
/// gradients.
class Derivative {
 public:
  /// From a cache that lives as long as the formula.
  static const Derivative& of(FormulaState& formula, const DerivativeRequest& request);
  Derivative(const FormulaState& formula, const DerivativeRequest& request);

  struct Gradient {
    TermId node = no_term;  ///< none if it is zero
    bool varies = false;    ///< along a row
    bool reduces = false;   ///< whether computing it takes a reduction along the rows
    int source = -1;        ///< if it simply is one of the sources
  };

  /// Some gradients as a formula of their own.
  struct Part {
    std::shared_ptr<FormulaState> formula;
    std::vector<size_t> sources;  ///< what to pass for each of its inputs
  };

  /// The gradients of `inputs`, those in `summed` wrapped in sum_of().
  [[nodiscard]] const Part& part(Mask inputs, Mask summed) const;

  std::vector<Gradient> gradients;
  /// Which inputs and outputs the gradients read, so that the tape must save them.
  std::vector<bool> reads;

 private:
  const char* name_;
  Graph graph_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<Mask, Mask>, Part> parts_;
};

/// The derivative of prod_of(x), without dividing by a zero. It is right to the second order.
Value product_of_others(Value x);

/// The gradient of operand number `operand` of `term`, if it has one, given the term's value and its gradient.
std::optional<Value> chain_rule(const Term& term, size_t operand, Value result, Value gradient);
/// Its part for the special functions: `y` is the value and `g` the gradient.
std::optional<Value> special_rule(const Term& term, size_t operand, Value y, Value g);

}  // namespace reel::detail
