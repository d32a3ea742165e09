#pragma once

#include <limits>
#include <string_view>

#include "reel/compiler/expr/formula.h"
#include "reel/ops/attention/attention.h"
#include "reel/runtime/route.h"

namespace reel::detail {

inline constexpr std::string_view attention_op = "scaled_dot_product_attention";
inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Which keys each query sees, apart from the mask.
struct Visibility {
  /// Stands for "no limit" in the two counts, and is small enough to add to.
  static constexpr int64_t all = int64_t{1} << 60;

  int64_t keys_before = all;  ///< how many keys a query sees on each side of its own
  int64_t keys_after = all;
  bool align_last = false;
  Tensor query_lengths{};  ///< int64, within range, and shaped to broadcast with the scores; or undefined
  Tensor key_lengths{};

  [[nodiscard]] bool has_band() const { return keys_before != all || keys_after != all; }
  [[nodiscard]] bool has_lengths() const { return query_lengths.defined() || key_lengths.defined(); }
};

/// A call whose arguments have been checked, and cast for Autocast.
struct AttentionCall {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;
  Visibility visibility;
  Shape scores;  ///< [..., heads, queries, keys]
  double scale = 1;
  double dropout_p = 0;
  bool is_grouped = false;  ///< `key` or `value` has fewer heads than `query`, by enable_gqa

  [[nodiscard]] int64_t queries() const { return scores.end()[-2]; }
  [[nodiscard]] int64_t keys() const { return scores.back(); }
  /// Of the query, key or value. Without enable_gqa, the first of three dimensions counts as the batch.
  [[nodiscard]] int64_t heads_of(const Tensor& operand) const {
    return (scores.size() > 3 || is_grouped) && operand.dim() > 2 ? operand.size(-3) : 1;
  }
};

AttentionCall checked_attention_call(const Tensor& query, const Tensor& key, const Tensor& value,
                                     const AttentionOptions& options);

/// The lengths as a formula's input, or `whole` if there are none.
inline Input lengths_or(const Tensor& lengths, int64_t whole) {
  return Input::exact(lengths.defined() ? Input(lengths) : Input(whole));
}

/// The mask and the visibility as one term of the scores, on the tape: -infinity where a key is not seen.
/// Finite values are raised to `floor`.
Tensor additive_mask(const AttentionCall& call, DType dtype, double floor = minus_infinity);

struct AttentionWithWeights {
  Tensor output;
  Tensor weights;  ///< after dropout, and float32 for the half types
};

/// Made of other ops, so it takes every case and has every derivative. It stores the scores.
AttentionWithWeights composed_attention(const AttentionCall& call);

/// Gives the recorded output without storing the scores.
using FusedAttentionRoute = Route<Tensor(const AttentionCall&)>;
inline constinit FusedAttentionRoute fused_attention_route;

}  // namespace reel::detail
