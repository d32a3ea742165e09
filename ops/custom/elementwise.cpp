#include "reel/ops/custom/elementwise.h"

#include <deque>

#include "reel/autograd/apply.h"
#include "reel/compiler/expr/graph.h"
#include "reel/ops/custom/names.h"
#include "reel/runtime/per_thread.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

/// Plans and captured programs know a formula by its state, so one that a step makes anew in each call must get the
/// same.
std::shared_ptr<FormulaState> shared_with_equal(std::shared_ptr<FormulaState> state) {
  constexpr size_t most_kept = 64;
  auto& recent = per_thread<std::deque<std::shared_ptr<FormulaState>>>();
  for (const std::shared_ptr<FormulaState>& other : recent) {
    if (other->name == state->name && other->inputs == state->inputs && other->graph == state->graph) return other;
  }
  if (recent.size() == most_kept) recent.pop_back();
  return recent.emplace_front(std::move(state));
}

}  // namespace

Elementwise::Elementwise(std::string_view name, const ElementwiseOptions& options, const Traceable& formula)
    : state_(
          shared_with_equal(Formula::trace(lasting_name("Elementwise", name), formula.parameters, formula.function))),
      parameters_(formula.parameters),
      options_(options) {}

Tensor Elementwise::call(std::initializer_list<TensorOrScalar> arguments) const {
  const Formula formula(state_);
  if (arguments.size() != parameters_) {
    fail(formula.name(), "the formula takes {} arguments, but is given {}", parameters_, arguments.size());
  }
  Inputs inputs;
  bool has_tensor = false;
  for (const TensorOrScalar& argument : arguments) {
    if (argument.is_tensor()) check_defined(formula.name(), "an argument", argument.tensor());
    has_tensor = has_tensor || argument.is_tensor();
    inputs.push_back(argument);
  }
  if (!has_tensor) fail(formula.name(), "at least one argument must be a tensor");
  const DType promoted = promoted_dtype(inputs);
  const DType result = options_.dtype.value_or(is_floating_point(promoted) ? promoted : float32);
  return apply(formula, inputs, {.dtype = promoted, .outputs = {{.dtype = result}}});
}

}  // namespace reel
