#pragma once

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// Reads a vector of unsigned keys and an int32 vector, and writes both sorted by the keys' lowest `bits`.
struct RadixSort final : PrimitiveOf<RadixSort> {
  RadixSort(const char* op_name, int key_bits) : op(op_name), bits(key_bits) {}

  [[nodiscard]] const char* name() const override { return op; }
  void describe(Key& key) const override { key << bits; }

  const char* op;
  int bits;
};

}  // namespace reel::detail
