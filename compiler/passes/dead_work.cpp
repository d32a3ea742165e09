#include <algorithm>

#include "reel/compiler/expr/primitive.h"
#include "reel/compiler/passes/passes.h"

namespace reel::detail::capture {

void drop_dead_work(Program& program) {
  std::vector<bool> is_needed = program.visible();
  std::vector<Instruction> kept;
  for (size_t i = program.instructions.size(); i-- > 0;) {
    Instruction& instruction = program.instructions[i];
    std::vector<Use>& uses = instruction.uses;
    const auto is_dead = [&](const Use& use) { return use.writes() && !is_needed[use.buffer]; };
    // One that writes nothing is a check.
    const auto written = std::count_if(uses.begin(), uses.end(), [](const Use& use) { return use.writes(); });
    if (written > 0 && std::count_if(uses.begin(), uses.end(), is_dead) == written) continue;
    if (dynamic_cast<const Expression*>(instruction.primitive.get()) != nullptr)
      std::replace_if(uses.begin(), uses.end(), is_dead, Use());
    for (const Use& use : uses) {
      if (use.reads()) is_needed[use.buffer] = true;
    }
    kept.push_back(std::move(instruction));
  }
  program.instructions.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

}  // namespace reel::detail::capture
