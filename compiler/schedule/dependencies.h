#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace reel::detail {

/// A range of addresses that a node reads or writes.
struct MemoryRange {
  uintptr_t begin;
  uintptr_t end;
  bool is_write;
};

/// For each node, earlier ones that must finish first. All others may run concurrently with it.
std::vector<std::vector<size_t>> find_dependencies(const std::vector<std::vector<MemoryRange>>& ranges);

}  // namespace reel::detail
