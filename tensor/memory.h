#pragma once

#include <cstdint>
#include <optional>

#include "reel/tensor/device.h"

namespace reel {

/// What the allocator of one device holds, in bytes.
struct MemoryStats {
  int64_t allocated = 0;       ///< in live tensors and workspaces
  int64_t peak_allocated = 0;  ///< the most since the start or reset_peak_memory_stats
  int64_t reserved = 0;        ///< taken from the system: `allocated` and the cache
};

[[nodiscard]] MemoryStats memory_stats(Device device = default_device());
void reset_peak_memory_stats(Device device = default_device());

/// Gives cached, unused memory back to the system.
void empty_cache(Device device = default_device());

/// Makes an allocation that would take `allocated` past `bytes` throw OutOfMemory. `{}` lifts the limit.
void set_memory_limit(std::optional<int64_t> bytes, Device device = default_device());

}  // namespace reel
