#pragma once

#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

/// The memory of a float32 gradient of two or more elements, while it is narrowed. Its first half has the values in
/// bfloat16, and its last four bytes a factor for them all.
struct NarrowedGradient {
  void* data;
  int64_t count;

  [[nodiscard]] const BFloat16* values() const { return static_cast<const BFloat16*>(data); }
  [[nodiscard]] float& factor() const { return static_cast<float*>(data)[count - 1]; }
};

struct WidenGradient {
  static constexpr const char* header = "reel/ops/multi_tensor/narrowed.kernel.h";

  void operator()(int64_t item, const View<const float>& memory, const View<float>& wide) const {
    const NarrowedGradient narrowed{const_cast<float*>(memory.data), memory.size[0]};
    wide(item) = float{narrowed.values()[item]} * narrowed.factor();
  }
};

struct CopyGradient {
  static constexpr const char* header = WidenGradient::header;

  void operator()(int64_t item, const View<const float>& from, const View<float>& to) const { to(item) = from(item); }
};

}  // namespace reel::detail
