#pragma once

#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

struct Require {
  static constexpr const char* header = "reel/ops/elementwise/require.kernel.h";
  /// A negative size makes the launch's name the message, and -2 asks for the item too.
  int64_t size;

  void operator()(int64_t item, const View<const bool>& condition, IndexGuard guard) const {
    if (!condition[item]) guard.report(item, size);
  }
};

}  // namespace reel::detail
