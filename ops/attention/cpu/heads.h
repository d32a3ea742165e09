#pragma once

#include <algorithm>

#include "reel/backend/cpu/isa.h"
#include "reel/tensor/dtype.h"

// Attention within one head, on the calling thread. No more than a block of the scores exists at a time, and keys that
// no query of a block sees are not read.
namespace reel::detail::cpu {

/// Contiguous rows, `stride` elements apart.
template <class T>
struct HeadRows {
  T* data = nullptr;
  int64_t stride = 0;

  [[nodiscard]] T* operator[](int64_t row) const { return data + row * stride; }
};

template <class T>
void copy_rows(HeadRows<const T> source, HeadRows<T> target, int64_t count, int64_t size) {
  for (int64_t row = 0; row < count; ++row) std::copy_n(source[row], size, target[row]);
}

struct Head {
  int64_t queries;
  int64_t filled_queries;  ///< The others see no key.
  int64_t filled_keys;
  int64_t size;
  int64_t value_size;
  /// Query i sees the keys from i + first_seen to i + last_seen.
  int64_t first_seen;
  int64_t last_seen;
  float scale;

  HeadRows<const float> query{};
  DType key_dtype = float32;  ///< of the value too; only attend_as_one() takes half types
  HeadRows<const std::byte> key{};
  HeadRows<const std::byte> value{};
  HeadRows<const float> bias{};  ///< may be absent
  HeadRows<float> out{};
  /// For each query, its largest score and the reciprocal of its softmax's sum. One number would lose the sum beside a
  /// mask of -1e9. It may be absent in the forward pass.
  HeadRows<float> statistics{};
};

struct HeadGradients {
  HeadRows<const float> out;
  HeadRows<float> query;
  HeadRows<float> key;  ///< added to, like the next
  HeadRows<float> value;
};

inline constexpr int64_t queries_per_block = 64;

/// The block of queries that starts at `first`.
template <Isa isa>
void attend_block(const Head& head, int64_t first);

template <Isa isa>
void attend_block_backward(const Head& head, const HeadGradients& gradients, int64_t first);

/// For decoding: every row sees what query number `position` would. So the rows can be the heads that share a key.
template <Isa isa>
void attend_as_one(const Head& head, int64_t position);

}  // namespace reel::detail::cpu
