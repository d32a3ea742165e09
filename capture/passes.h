#pragma once

#include "reel/capture/program.h"

// What is done to a recording before it is replayed, in this order.
namespace reel::detail::capture {

/// Gives a temporary that is wholly overwritten a new buffer, so that a write in place is like any other.
void rename_overwritten(Program& program);

/// Drops the instructions, and the outputs of expressions, whose results nothing reads.
void drop_dead_work(Program& program);

/// Joins expressions where that moves fewer bytes or saves a launch.
void fuse_expressions(Program& program);

/// Where the buffers and workspaces of a program lie in the arenas.
struct MemoryPlan {
  std::vector<int64_t> offsets;            ///< by buffer; -1 if it is not in an arena, or not used
  std::vector<int64_t> workspace_offsets;  ///< by instruction
  std::vector<std::pair<Device, int64_t>> arena_bytes;
};

/// Lets buffers share memory whose lifetimes do not meet.
MemoryPlan plan_memory(const Program& program, const std::vector<int64_t>& workspace_bytes);

/// A range of addresses that an instruction touches.
struct Touch {
  uintptr_t begin;
  uintptr_t end;
  bool is_write;
};

/// For each instruction, earlier ones that must finish first. All others may run beside it.
std::vector<std::vector<size_t>> find_dependencies(const std::vector<std::vector<Touch>>& touches);

}  // namespace reel::detail::capture
