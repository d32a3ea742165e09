#pragma once

#include "reel/backend/cuda/tile/problem.kernel.h"

// What the host and the tile kernels for attention agree on.
namespace reel::detail::tile {

/// A head is one line in shared memory. The copy engine fills up a narrower one with zeros.
inline constexpr int widest_head = line_bytes / 2;
/// A block keeps this many queries or keys in registers, half in each warpgroup, while the others stream past.
inline constexpr int resident_rows = 128;

/// What the gradients of keys and values need of the queries in one step.
struct QueryTerms {
  float offsets[64];  ///< make a query's scores the base-2 logarithms of its weights
  float means[64];    ///< of the weights' gradients, under the weights

  /// So that a thread finds four of its columns in 16 bytes.
  static constexpr int position_of(int query) {
    return query % 64 / 16 * 16 + query % 8 / 2 * 4 + query % 16 / 8 * 2 + query % 2;
  }
};

/// A kernel's use of shared memory.
struct AttentionStages {
  int rows;  ///< that stream past in one step. A stage has them of two operands.

  static constexpr int terms_bytes = sizeof(QueryTerms);
  static constexpr int ring_bytes = 160 << 10;  ///< The two results follow it.

  [[nodiscard]] constexpr int stage_bytes() const { return 2 * rows * line_bytes; }
  [[nodiscard]] constexpr int count() const { return ring_bytes / stage_bytes(); }
  [[nodiscard]] constexpr int terms_offset() const { return ring_bytes + 2 * resident_rows * line_bytes; }
  [[nodiscard]] constexpr int barriers_offset() const { return terms_offset() + count() * terms_bytes; }
  [[nodiscard]] constexpr int shared_bytes() const { return 1024 + barriers_offset() + 256; }
};

inline constexpr AttentionStages forward_stages{128};
inline constexpr AttentionStages backward_stages{64};

/// What is added to the scaled scores of each item and head.
enum class Bias : uint8_t { none, for_each_key, for_each_score };

struct Attention {
  /// The positions of the tensor maps. The results are the output, the queries' gradient, or those of keys and values.
  /// Their boxes have a warp's 16 rows, and the others 64.
  enum Operand : uint8_t { query, key, value, out, out_grad, result, second_result, operands };
  /// Lengths are at most a half of this.
  static constexpr int32_t unlimited = 1 << 29;

  int32_t batch = 0;
  int32_t heads = 0;
  int32_t group = 1;  ///< the heads that share their keys and values
  int32_t queries = 0;
  int32_t keys = 0;
  int32_t keys_before = unlimited;  ///< how many keys a query sees on each side of its own
  int32_t keys_after = unlimited;
  int32_t align_last = 0;
  /// A block takes a head's first tile with its last, and so on, which evens out causal work.
  int32_t pairs_tiles = 0;
  float scale = 1;
  float inverse_scale = 1 / scale;
  const int32_t* query_lengths = nullptr;  ///< for each item of the batch; both or neither
  const int32_t* key_lengths = nullptr;
  float* statistics = nullptr;  ///< [batch, heads, queries]: the log of each row's sum
  QueryTerms* terms = nullptr;  ///< [batch, heads, steps of whole tiles], from one backward kernel to the other
  const void* bias = nullptr;   ///< [keys] or [queries, keys], for each item and head
  int64_t bias_item_stride = 0;
  int64_t bias_head_stride = 0;
  void* bias_grad = nullptr;  ///< [batch, heads, queries, bias_grad_stride(keys)]. It allows no band and no lengths.
  const uint64_t* seed = nullptr;
  uint32_t least_kept = 0;  ///< dropout keeps a weight whose 16 random bits are at least this
  float kept_scale = 1;

  static constexpr int64_t bias_grad_stride(int64_t keys) { return (keys + 7) / 8 * 8; }
};

}  // namespace reel::detail::tile
