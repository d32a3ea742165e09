#include <numeric>

#include "reel/compiler/passes/passes.h"

namespace reel::detail {

void rename_overwritten(Program& program) {
  std::vector<int> current(program.buffers.size());
  std::iota(current.begin(), current.end(), 0);
  std::vector<bool> has_value(program.buffers.size());
  for (Node& node : program.nodes) {
    const std::vector<Use> uses = node.uses();
    node.renumber([&](int buffer) { return current[buffer]; });
    // A map's outputs are its last uses.
    const Use* output = uses.data() + uses.size() - node.map.outputs.size();
    for (const Use* input = uses.data(); input != output; ++input) {
      if (input->defined()) has_value[input->buffer] = true;
    }
    for (Port& port : node.map.outputs) {
      const Use& use = *output++;
      const Buffer buffer = program.buffers[use.buffer];
      if (has_value[use.buffer] && buffer.kind == Buffer::Kind::temporary && program.covers(use))
        current[use.buffer] = program.add_buffer(buffer);
      has_value[use.buffer] = true;
      port.buffer = current[use.buffer];
    }
  }
  for (Use& result : program.results) {
    if (result.defined()) result.buffer = current[result.buffer];
  }
}

}  // namespace reel::detail
