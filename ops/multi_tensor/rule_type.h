#pragma once

#include <string_view>
#include <utility>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/portable/type_spelling.h"
#include "reel/ops/multi_tensor/rule.kernel.h"

namespace reel::detail {

/// What the launcher needs to know of a rule.
struct RuleType {
  /// The rule on the CPU, for one of float and double.
  struct OnCpu {
    /// Runs it over `count` elements of each stream, and writes their terms. False if it is idle.
    bool (*apply)(const RuleInput& input, void* const* streams, void* terms, int64_t count);
    /// Folds a power of two of terms, in place.
    double (*fold_terms)(const RuleInput& input, void* terms, int64_t count);
  };

  const char* header;
  std::string_view spelling;  ///< with its argument float
  int streams;
  int narrow_streams;
  uint32_t written;
  int values;
  bool counts_steps;
  bool reduces;
  bool scales;
  OnCpu in_float;
  OnCpu in_double;
  double (*fold)(const RuleInput& input, double a, double b);
  double (*finish)(const RuleInput& input, double earlier, double folded);

  [[nodiscard]] bool writes(int stream) const { return (written >> stream & 1U) != 0; }
};

template <class R>
R prepared_rule(const RuleInput& input) {
  R rule;
  rule.prepare(input);
  return rule;
}

template <class R, class Real, size_t... S>
REEL_VECTORIZED bool apply_rule(const RuleInput& input, void* const* streams, void* terms, int64_t count) {
  const R rule = prepared_rule<R>(input);
  if (rule.idle()) return false;
  Real* const data[] = {static_cast<Real*>(streams[S])...};
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; ++i) {
    Real x[] = {data[S][i]...};
    if constexpr (R::reduces) {
      static_cast<Real*>(terms)[i] = rule(x);
    } else {
      rule(x);
    }
    ((((R::written >> S) & 1U) != 0 ? void(data[S][i] = x[S]) : void()), ...);
  }
  return true;
}

template <class R, class Real>
double fold_terms(const RuleInput& input, void* terms, int64_t count) {
  auto* const term = static_cast<Real*>(terms);
  if constexpr (R::reduces) {
    const R rule = prepared_rule<R>(input);
    for (int64_t half = count / 2; half > 0; half /= 2) {
      for (int64_t i = 0; i < half; ++i) term[i] = rule.fold(term[i], term[i + half]);
    }
  }
  return term[0];
}

template <class R, class Real, size_t... S>
constexpr RuleType::OnCpu rule_on_cpu(std::index_sequence<S...> /*streams*/) {
  return {apply_rule<R, Real, S...>, fold_terms<R, Real>};
}

template <template <class> class R>
inline constexpr RuleType rule_type{
    R<float>::header,
    type_spelling<R<float>>(),
    R<float>::streams,
    R<float>::narrow_streams,
    R<float>::written,
    R<float>::values,
    R<float>::counts_steps,
    R<float>::reduces,
    R<float>::scales,
    rule_on_cpu<R<float>, float>(std::make_index_sequence<R<float>::streams>()),
    rule_on_cpu<R<double>, double>(std::make_index_sequence<R<float>::streams>()),
    [](const RuleInput& input, double a, double b) { return prepared_rule<R<double>>(input).fold(a, b); },
    [](const RuleInput& input, double a, double b) { return prepared_rule<R<double>>(input).finish(a, b); }};

}  // namespace reel::detail
