#include <algorithm>
#include <numeric>

#include "reel/compiler/expr/primitive.h"
#include "reel/compiler/passes/passes.h"

namespace reel::detail::capture {

void rename_overwritten(Program& program) {
  std::vector<int> current(program.buffers.size());
  std::iota(current.begin(), current.end(), 0);
  std::vector<bool> has_value(program.buffers.size());
  for (Instruction& instruction : program.instructions) {
    const bool is_expression = dynamic_cast<const Expression*>(instruction.primitive.get()) != nullptr;
    // An expression's inputs come before its outputs, so they still get the old name.
    for (Use& use : instruction.uses) {
      if (use.buffer == none) continue;
      const int original = use.buffer;
      const Buffer buffer = program.buffers[original];
      const bool replaces_all = is_expression && use.access == Access::write && program.covers(use);
      if (replaces_all && has_value[original] && buffer.kind == Buffer::Kind::temporary)
        current[original] = program.add_buffer(buffer);
      has_value[original] = true;
      use.buffer = current[original];
    }
  }
  for (Use& result : program.results) {
    if (result.buffer != none) result.buffer = current[result.buffer];
  }
}

}  // namespace reel::detail::capture
