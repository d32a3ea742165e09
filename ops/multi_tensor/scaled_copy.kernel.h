#pragma once

#include "reel/ops/multi_tensor/rule.kernel.h"

namespace reel::detail {

/// Sets the first stream to a multiple of the second.
template <class Real>
struct ScaledCopyRule : Rule {
  static constexpr const char* header = "reel/ops/multi_tensor/scaled_copy.kernel.h";
  static constexpr int streams = 2;
  static constexpr int narrow_streams = 2;
  static constexpr int values = 1;
  Real factor;

  void prepare(const RuleInput& input) { factor = static_cast<Real>(input.values[0]); }
  void operator()(Real (&x)[2]) const { x[0] = x[1] * factor; }
};

}  // namespace reel::detail
