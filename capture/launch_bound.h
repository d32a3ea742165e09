#pragma once

#include <functional>

#include "reel/compiler/ir/node.h"

namespace reel::detail::capture {

/// A launch over numbered buffers and slots.
struct NumberedLaunch {
  const Primitive& primitive;
  Uses uses;
  std::span<const int> slots;
  Device device;
  bool is_backward;
};

/// Passes it to launch(), so that observers see it. `storage_of` must give an alias of a buffer's memory, since the
/// step's writes have been counted already.
void launch_bound(const NumberedLaunch& call, const std::function<Storage*(int)>& storage_of,
                  std::vector<int64_t>& slot_values);

}  // namespace reel::detail::capture
