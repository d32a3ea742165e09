#pragma once

#include "reel/tensor/base.kernel.h"

namespace reel::detail {

/// Four random words.
struct PhiloxBlock {
  uint32_t x, y, z, w;

  [[nodiscard]] uint32_t operator[](int64_t i) const { return i < 2 ? (i == 0 ? x : y) : (i == 2 ? z : w); }
};

/// Philox4x32-10 (Salmon et al., 2011), addressed as cuRAND addresses it. `offset` is a multiple of four.
inline PhiloxBlock philox(uint64_t seed, uint64_t offset, uint64_t subsequence) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const auto high = [](uint64_t value) { return static_cast<uint32_t>(value >> 32); };
  PhiloxBlock block{low(offset / 4), high(offset / 4), low(subsequence), high(subsequence)};
  uint32_t key0 = low(seed);
  uint32_t key1 = high(seed);
  REEL_UNROLL
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * block.x;
    const uint64_t second = uint64_t{0xCD9E8D57} * block.z;
    block = {high(second) ^ block.y ^ key0, low(second), high(first) ^ block.w ^ key1, low(first)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return block;
}

/// The word of element `index` in the draw at (seed, offset). Four neighbours share one block.
inline uint32_t random_word(uint64_t seed, uint64_t offset, int64_t index) {
  return philox(seed, offset, static_cast<uint64_t>(index) >> 2)[index & 3];
}

/// A word as a number in [0, 1). It has 24 bits, so that float32 and float64 get the same value.
REEL_HOST_DEVICE inline float unit_interval(uint32_t word) { return static_cast<float>(word >> 8) * 0x1p-24F; }

}  // namespace reel::detail
