#include <algorithm>
#include <numeric>

#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/compiler/passes/rewrite.h"
#include "reel/compiler/schedule/loop_nest.h"

namespace reel::detail {

void work_in_place(Program& program) {
  const Accesses accesses(program);
  std::vector<int> home(program.buffers.size());
  std::iota(home.begin(), home.end(), 0);

  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    if (!is_fusable(program.nodes[i])) continue;
    const Region& map = program.nodes[i].map;
    const auto is_whole_temporary = [&](const Port& port) {
      return port.is_memory() && !port.is_packed && program.buffers[port.buffer].kind == Buffer::Kind::temporary &&
             program.covers(map, port);
    };
    std::vector<Port> dying;
    std::ranges::copy_if(map.inputs, std::back_inserter(dying), [&](const Port& input) {
      return is_whole_temporary(input) && !accesses.is_visible(input.buffer) &&
             *accesses.readers(input.buffer).rbegin() == i &&
             !any_between(accesses.writers(input.buffer), i - 1, INT32_MAX) &&
             std::ranges::count(map.inputs, input.buffer, &Port::buffer) == 1;
    });
    if (dying.empty()) continue;
    // Prefers the input with the fewest readers: overwriting it makes this node depend on all of them.
    std::ranges::stable_sort(dying, {}, [&](const Port& port) { return accesses.readers(port.buffer).size(); });

    const LoopNest nest = nest_of(map);
    for (size_t o = 0; o < map.outputs.size(); ++o) {
      const Port& output = map.outputs[o];
      if (!is_whole_temporary(output) || output.per_row || *accesses.writers(output.buffer).begin() != i ||
          any_between(accesses.readers(output.buffer), -1, i + 1) || nest.may_store_early(o)) {
        continue;
      }
      const auto input = std::ranges::find_if(
          dying, [&](const Port& port) { return port.dtype == output.dtype && port.strides == output.strides; });
      if (input == dying.end()) continue;
      home[output.buffer] = home[input->buffer];
      dying.erase(input);
    }
  }

  for (Node& node : program.nodes) node.renumber([&](int buffer) { return home[buffer]; });
  for (Use& result : program.results) result.buffer = result.defined() ? home[result.buffer] : no_buffer;
}

}  // namespace reel::detail
