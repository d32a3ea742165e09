#pragma once

#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

struct Require {
  static constexpr const char* header = "reel/ops/elementwise/require.kernel.h";

  void operator()(int64_t item, const View<const bool>& condition, IndexGuard guard) const {
    // With a negative size, the launch's name is the whole message.
    if (!condition[item]) guard.report(item, -1);
  }
};

}  // namespace reel::detail
