#include <numeric>

#include "reel/capture/kernel.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"

namespace reel::detail::capture {

void work_in_place(Program& program) {
  const Accesses accesses(program);
  const std::vector<bool> is_visible = program.visible();
  std::vector<int> home(program.buffers.size());
  std::iota(home.begin(), home.end(), 0);

  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    const std::optional<Kernel> kernel = Kernel::of(program.instructions[i]);
    if (!kernel) continue;
    const auto is_whole_temporary = [&](const Kernel::End& end) {
      return end.is_memory() && !end.is_packed && program.buffers[end.buffer].kind == Buffer::Kind::temporary &&
             kernel->covers(program, end);
    };
    std::vector<Kernel::End> dying;
    std::ranges::copy_if(kernel->inputs, std::back_inserter(dying), [&](const Kernel::End& input) {
      return is_whole_temporary(input) && !is_visible[input.buffer] && *accesses.readers(input.buffer).rbegin() == i &&
             !any_between(accesses.writers(input.buffer), i - 1, INT32_MAX) &&
             std::ranges::count(kernel->inputs, input.buffer, &Kernel::End::buffer) == 1;
    });
    if (dying.empty()) continue;
    // The output must wait for the input's other readers, which could else run beside it or later.
    std::ranges::stable_sort(dying, {}, [&](const Kernel::End& end) { return accesses.readers(end.buffer).size(); });

    const LoopNest nest(kernel->problem());
    for (size_t o = 0; o < kernel->outputs.size(); ++o) {
      const Kernel::End& output = kernel->outputs[o];
      if (!is_whole_temporary(output) || output.per_row || *accesses.writers(output.buffer).begin() != i ||
          any_between(accesses.readers(output.buffer), -1, i + 1) || nest.may_store_early(o)) {
        continue;
      }
      const auto input = std::ranges::find_if(
          dying, [&](const Kernel::End& end) { return end.dtype == output.dtype && end.strides == output.strides; });
      if (input == dying.end()) continue;
      home[output.buffer] = home[input->buffer];
      dying.erase(input);
    }
  }

  const auto rehouse = [&](std::vector<Use>& uses) {
    for (Use& use : uses) use.buffer = use.buffer != none ? home[use.buffer] : none;
  };
  for (Instruction& instruction : program.instructions) rehouse(instruction.uses);
  rehouse(program.results);
}

}  // namespace reel::detail::capture
