#pragma once

#include <map>
#include <vector>

#include "reel/compiler/ir/program.h"

namespace reel::detail {

inline constexpr int64_t arena_alignment = 256;

/// The gradients of each device lie in one block. A gradient's place serves temporaries until the gradient is written.
struct GradientBlocks {
  /// In the order of their first writes, so that the free part of a block stays in one piece.
  static GradientBlocks of(const Program& program);

  [[nodiscard]] int64_t bytes_on(Device device) const;

  std::map<int, int64_t> offsets;  ///< by buffer
  std::map<int, int64_t> bytes;    ///< by device index
};

/// What lies in the planned memory, besides the temporaries that are not results.
struct MemoryPlacement {
  GradientBlocks gradients{};
  /// By buffer: results and external buffers that are copied out after the run, and in before it.
  std::vector<bool> is_staged{};
};

/// Where the buffers and workspaces of a program lie. An offset counts through the device's gradient block, and then on
/// through its arena.
struct MemoryPlan {
  std::vector<int64_t> offsets;            ///< by buffer; -1 if it is not in an arena, or not used
  std::vector<int64_t> workspace_offsets;  ///< by node
  std::vector<std::pair<Device, int64_t>> arena_bytes;
};

/// Lets buffers share memory if their lifetimes do not overlap.
MemoryPlan plan_memory(const Program& program, const std::vector<int64_t>& workspace_bytes,
                       const MemoryPlacement& placement = {});

}  // namespace reel::detail
