#include "reel/compiler/expr/copy.h"
#include "reel/compiler/passes/passes.h"

namespace reel::detail::capture {

void gather_gradients(Program& program) {
  // In the order of their first writes, so that the part of the block that is still free stays in one piece.
  std::map<int, std::vector<int>> by_device;
  std::vector<bool> is_listed(program.buffers.size());
  for (const Instruction& instruction : program.instructions) {
    for (const Use& use : instruction.uses) {
      if (!use.writes() || program.buffers[use.buffer].kind != Buffer::Kind::owned || is_listed[use.buffer]) continue;
      is_listed[use.buffer] = true;
      by_device[program.buffers[use.buffer].device.index()].push_back(use.buffer);
    }
  }

  for (const auto& [index, gradients] : by_device) {
    int64_t bytes = 0;
    for (const int b : gradients) bytes += round_up(program.buffers[b].bytes, arena_alignment);
    Ref<Storage> block;
    try {
      block = allocate_storage(program.buffers[gradients[0]].device, bytes);
    } catch (const OutOfMemory&) {
      continue;  // The step has been done, so it must not fail now.
    }
    int64_t offset = 0;
    for (const int b : gradients) {
      Buffer& gradient = program.buffers[b];
      const auto bytes_in = [&](Ref<Storage> storage, int64_t start) {
        return make_tensor(std::move(storage), {{gradient.bytes}, {1}, start, uint8});
      };
      copy_into(bytes_in(block, offset), bytes_in(gradient.hold->storage, 0));
      move_storage(*gradient.hold->storage, block, offset);
      gradient.offset_in_block = offset;
      offset += round_up(gradient.bytes, arena_alignment);
    }
    program.gradient_blocks[index] = std::move(block);
  }
}

}  // namespace reel::detail::capture
