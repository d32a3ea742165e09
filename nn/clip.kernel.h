#pragma once

#include "reel/ops/multi_tensor/rule.kernel.h"

namespace reel::detail {

struct ClipRule : Rule {
  static constexpr const char* header = "reel/nn/clip.kernel.h";
  static constexpr int values = 1;
};

/// The usual norm has a rule of its own, since a call of pow would keep the CPU from vectorising.
template <class Real>
struct EuclideanNorm : ClipRule {
  static constexpr uint32_t written = 0;
  static constexpr bool reduces = true;

  void prepare(const RuleInput& /*input*/) {}
  Real operator()(Real (&x)[1]) const { return x[0] * x[0]; }
  [[nodiscard]] double finish(double earlier, double folded) const { return math::sqrt(earlier * earlier + folded); }
};

template <class Real>
struct AnyNorm : ClipRule {
  static constexpr uint32_t written = 0;
  static constexpr bool reduces = true;
  double order;
  bool is_largest;

  void prepare(const RuleInput& input) {
    order = input.values[0];
    is_largest = order == math::infinity<double>();
  }
  Real operator()(Real (&x)[1]) const {
    return is_largest || order == 1 ? math::abs(x[0]) : math::pow(math::abs(x[0]), static_cast<Real>(order));
  }
  template <class T>
  [[nodiscard]] T fold(T a, T b) const {
    return is_largest ? math::maximum(a, b) : a + b;
  }
  [[nodiscard]] double finish(double earlier, double folded) const {
    return is_largest ? math::maximum(earlier, folded) : math::pow(math::pow(earlier, order) + folded, 1 / order);
  }
};

/// Its scalar is the norm. Gradients that are small enough already are not even read to the end.
template <class Real>
struct ScaleToNorm : ClipRule {
  static constexpr bool scales = true;
  Real factor;

  void prepare(const RuleInput& input) { factor = static_cast<Real>(input.values[0] / (input.scalar + 1e-6)); }
  [[nodiscard]] bool idle() const { return factor >= 1; }
  void operator()(Real (&x)[1]) const { x[0] *= factor; }
};

template <class Real>
struct ClampMagnitude : ClipRule {
  Real bound;

  void prepare(const RuleInput& input) { bound = static_cast<Real>(input.values[0]); }
  void operator()(Real (&x)[1]) const { x[0] = x[0] > bound ? bound : (x[0] < -bound ? -bound : x[0]); }
};

}  // namespace reel::detail
