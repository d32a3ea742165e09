#pragma once

#include "reel/compiler/ir/program.h"

// What is done to a recording before it is replayed, in this order.
namespace reel::detail::capture {

/// Gives a temporary that is wholly overwritten a new buffer, so that a write in place is like any other.
void rename_overwritten(Program& program);

/// Drops the instructions, and the outputs of expressions, whose results nothing reads.
void drop_dead_work(Program& program);

/// Joins expressions where that moves fewer bytes or saves a launch.
void fuse_expressions(Program& program);

/// Moves elementwise work into the convolution, matrix product, pool or other primitive whose result it reads.
void move_into_epilogues(Program& program);

/// Lets a primitive write its result where a copy, such as one of cat's, would put it.
void skip_copies(Program& program);

/// Keeps one bit of each element where a later expression only tests it.
void pack_masks(Program& program);

/// Lets the update of a weight write the cast of it that the next replay starts with.
void mirror_weights(Program& program);

/// Lets an expression write its output over an input that nothing reads afterwards.
void work_in_place(Program& program);

/// Puts off work whose result would lie unused while the most memory is needed.
void lower_peak_memory(Program& program);

/// Moves the gradients that the step has just left into one block for each device, if there is room.
void gather_gradients(Program& program);

inline constexpr int64_t arena_alignment = 256;

/// Where the buffers and workspaces of a program lie. An offset counts through the device's gradient block, and then on
/// through its arena.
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
