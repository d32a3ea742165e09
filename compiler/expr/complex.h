#pragma once

#include "reel/compiler/expr/formula.h"

// No kernel sees a complex number. A formula that meets one is rewritten over real and imaginary parts, which are
// strided views of the same memory. So every formula made of analytic functions takes complex tensors, and fuses.

namespace reel::detail {

/// The same memory as reals, with a last dimension of 2. A layout that is not complex passes.
Layout real_layout(const Layout& layout);

/// The real and the imaginary part of a complex tensor, without history.
TensorList parts_of(const Tensor& tensor);

/// Whether an input or the dtype is complex.
bool meets_complex(const Inputs& inputs, const Evaluation& how);

/// evaluate_into, where an input or a target is complex.
void evaluate_by_parts(const TensorList& targets, const Formula& formula, const Inputs& inputs, const Evaluation& how);

/// A use of a formula, in which each complex input and result has become two real ones.
class RealForm {
 public:
  /// `split` gives the parts of an input. A complex value for a result that is not complex is an error.
  RealForm(const Formula& formula, const Inputs& given, const TensorList& whole_results, Evaluation evaluation,
           TensorList (*split)(const Tensor&) = parts_of);
  RealForm(const RealForm&) = delete;
  RealForm& operator=(const RealForm&) = delete;

  [[nodiscard]] Formula formula() const { return Formula(state_); }

  Inputs inputs;
  TensorList results;
  Evaluation how;

 private:
  std::shared_ptr<FormulaState> state_;
  TensorList parts_;  ///< `inputs` points into it
};

}  // namespace reel::detail
