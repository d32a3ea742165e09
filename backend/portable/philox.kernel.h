#pragma once

#include "reel/tensor/base.kernel.h"

namespace reel::detail {

/// Four random words.
struct PhiloxBlock {
  uint32_t x, y, z, w;

  [[nodiscard]] uint32_t operator[](int64_t i) const { return i < 2 ? (i == 0 ? x : y) : (i == 2 ? z : w); }
};

/// Philox4x32 (Salmon et al., 2011) of the counter with those halves. Seven rounds are the fewest that pass BigCrush.
template <int Rounds>
inline PhiloxBlock philox_of_counter(uint64_t key, uint64_t lower, uint64_t upper) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const auto high = [](uint64_t value) { return static_cast<uint32_t>(value >> 32); };
  PhiloxBlock block{low(lower), high(lower), low(upper), high(upper)};
  uint32_t key0 = low(key);
  uint32_t key1 = high(key);
  REEL_UNROLL
  for (int round = 0; round < Rounds; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * block.x;
    const uint64_t second = uint64_t{0xCD9E8D57} * block.z;
    block = {high(second) ^ block.y ^ key0, low(second), high(first) ^ block.w ^ key1, low(first)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return block;
}

/// Philox4x32-10, addressed as cuRAND addresses it. `offset` is a multiple of four.
inline PhiloxBlock philox(uint64_t seed, uint64_t offset, uint64_t subsequence) {
  return philox_of_counter<10>(seed, offset / 4, subsequence);
}

/// The word of element `index` in the draw at (seed, offset). Four neighbours share one block.
inline uint32_t random_word(uint64_t seed, uint64_t offset, int64_t index) {
  return philox(seed, offset, static_cast<uint64_t>(index) >> 2)[index & 3];
}

/// A word as a number in [0, 1). It has 24 bits, so that float32 and float64 get the same value.
REEL_HOST_DEVICE inline float unit_interval(uint32_t word) { return static_cast<float>(word >> 8) * 0x1p-24F; }

}  // namespace reel::detail
