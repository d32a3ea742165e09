#pragma once

#include <map>

#include "reel/runtime/allocate.h"

namespace reel::detail::capture {

/// The memory that all programs of one step share, since only one of them runs at a time.
class StepMemory {
 public:
  /// For temporaries. It grows to the largest size that is asked for.
  Storage& arena(Device device, int64_t bytes) { return *at_least(arenas_[device.index()], device, bytes); }

  /// For the gradients that a run leaves behind. It is a new block if one of the last run's is still in use.
  const Ref<Storage>& gradient_block(Device device, int64_t bytes) {
    Ref<Storage>& block = gradient_blocks_[device.index()];
    if (block && !block->unique()) block = {};
    return at_least(block, device, bytes);
  }

 private:
  static const Ref<Storage>& at_least(Ref<Storage>& storage, Device device, int64_t bytes) {
    if (storage && storage->bytes >= bytes) return storage;
    storage = {};  // The old and the new might not fit together.
    return storage = allocate_storage(device, bytes);
  }

  std::map<int, Ref<Storage>> arenas_;
  std::map<int, Ref<Storage>> gradient_blocks_;
};

}  // namespace reel::detail::capture
