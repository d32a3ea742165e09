#pragma once

#include <optional>

#include "reel/tensor/tensor.h"

namespace reel {

/// The restrictions add up: a query sees the keys that all of them allow.
struct AttentionOptions {
  /// Broadcasts to [..., heads, queries, keys]. A bool mask is true where a query may see a key. A floating-point one
  /// is added to the scores, and gets a gradient.
  Tensor attn_mask{};
  /// The share of the weights to drop. It applies whenever it is not 0, so pass 0 when evaluating.
  double dropout_p = 0;
  /// Query i sees the keys up to number i.
  bool is_causal = false;
  /// Multiplies the scores; by default 1 / sqrt(head size).
  std::optional<double> scale{};
  /// Lets `key` and `value` have fewer heads than `query`. Each then serves a run of neighbouring query heads.
  bool enable_gqa = false;
  /// A sliding window: query i sees no key before number i - window + 1, nor after number i + window - 1.
  std::optional<int64_t> window{};
  /// Integers on any device: one for each item of the first dimension, or one for all. Queries from that number on give
  /// 0.
  Tensor query_lengths{};
  /// Likewise: keys from that number on are not seen. They must be finite. For a key-value cache of fixed size, pass
  /// the number of filled positions.
  Tensor key_lengths{};
  /// Lines the last query up with the last key, instead of the first with the first, for `is_causal` and `window`.
  /// Use it when the queries continue a key-value cache. "Last" respects the lengths.
  bool align_last = false;
};

/// softmax(query @ key.mT() * scale + mask) @ value:
/// [..., heads, queries, d], [..., heads, keys, d], [..., heads, keys, dv] -> [..., heads, queries, dv].
///
/// A query that sees no key gives 0, and so does its gradient. Under Autocast it runs in the lower precision. In half
/// precision on the GPU it is cuDNN's fused kernel, which never stores the scores and has no second derivative.
[[nodiscard]] Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                                  const AttentionOptions& options = {});

}  // namespace reel
