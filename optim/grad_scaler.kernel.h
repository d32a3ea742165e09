#pragma once

#include "reel/backend/portable/view.kernel.h"
#include "reel/ops/multi_tensor/rule.kernel.h"

namespace reel::detail {

/// Divides by the scalar, and counts the results that are not finite.
template <class Real>
struct UnscaleRule : Rule {
  static constexpr const char* header = "reel/optim/grad_scaler.kernel.h";
  static constexpr bool reduces = true;
  Real factor;

  void prepare(const RuleInput& input) { factor = static_cast<Real>(1 / input.scalar); }
  Real operator()(Real (&x)[1]) const {
    x[0] *= factor;
    return math::abs(x[0]) < math::infinity<Real>() ? 0 : 1;
  }
};

struct UpdateScale {
  static constexpr const char* header = "reel/optim/grad_scaler.kernel.h";

  void operator()(int64_t /*item*/, View<float> scale, View<int64_t> good_steps, View<const float> found_inf,
                  Argument growth, Argument backoff, Argument interval) const {
    const bool overflowed = *found_inf.data != 0;
    if (!overflowed && ++*good_steps.data < interval.integer()) return;
    *good_steps.data = 0;
    const auto next = static_cast<float>(*scale.data * (overflowed ? backoff : growth).real());
    // A scale of 0 or infinity could never recover.
    if (next >= 0x1p-126F && next < math::infinity<float>()) *scale.data = next;
  }
};

}  // namespace reel::detail
