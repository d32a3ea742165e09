#pragma once

#include "reel/ops/random/sampler.h"
#include "reel/runtime/primitive.h"

namespace reel::detail {

/// Fills a contiguous float32 tensor with uniform samples on [0, 1), or standard normal ones. Its arguments are a draw.
struct Sample final : PrimitiveOf<Sample> {
  explicit Sample(sampler::Distribution given) : distribution(given) {}

  [[nodiscard]] const char* name() const override {
    return distribution == sampler::Distribution::normal ? "randn" : "rand";
  }
  void describe(Key& key) const override { key << distribution; }

  sampler::Distribution distribution;
};

}  // namespace reel::detail
