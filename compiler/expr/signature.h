#pragma once

#include "reel/compiler/expr/formula_call.h"
#include "reel/runtime/kept_plan.h"

namespace reel::detail {

/// All of an evaluation that follows from the formula, the options, and the dtypes, layouts and devices of the
/// arguments. Working that out takes longer than the arithmetic on a small tensor, so each thread keeps the latest.
class Signature {
 public:
  struct Result {
    Layout layout;
    int64_t bytes = 0;
  };

  FormulaCall call;
  Device device;
  std::vector<Result> results;  ///< if they are to be new tensors
  bool is_complex = false;      ///< then it is computed by parts, and `call` is incomplete
  bool is_empty = false;        ///< there is nothing to compute
  KeptPlan plan;
  /// For autograd/, which keeps a pullback here for each set of inputs that has required gradients.
  std::vector<std::pair<uint64_t, Ref<RefCounted>>> pullbacks;

  // For Ref. A signature never leaves its thread, so the count need not be atomic.
  void retain() { ++owners_; }
  void release() {
    if (--owners_ == 0) delete this;
  }

 private:
  int owners_ = 0;
};

/// For new results, or with `targets` for those. Throws if the arguments do not fit together.
Ref<Signature> signature_of(const Formula& formula, const Inputs& inputs, const Evaluation& how,
                            const TensorList* targets = nullptr);

/// For the signature of those arguments, without targets.
TensorList evaluate_all(Signature& signature, const Formula& formula, const Inputs& inputs, const Evaluation& how);

}  // namespace reel::detail
