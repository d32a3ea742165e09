#include "reel/compiler/passes/accesses.h"

#include <algorithm>

namespace reel::detail {

Accesses::Accesses(Program& program)
    : program_(program),
      buffers_(program.buffers.size()),
      is_visible_(program.visible()),
      slot_writers_(program.slots, no_node) {
  for (int step = 0; step < std::ssize(program.nodes); ++step) {
    note(step, true);
    if (program.nodes[step].is<ReadScalar>()) slot_writers_[program.nodes[step].numbers[0].slot] = step;
  }
}

void Accesses::replace(int step, Node node) {
  note(step, false);
  program_.nodes[step] = std::move(node);
  buffers_.resize(program_.buffers.size());
  note(step, true);
}

bool Accesses::inputs_stand(const Region& region, int first, int last) const {
  return std::ranges::none_of(region.inputs, [&](const Port& port) {
    if (port.number.slot != no_slot)
      return slot_writers_[port.number.slot] > first && slot_writers_[port.number.slot] < last;
    return port.is_memory() && any_between(writers(port.buffer), first, last);
  });
}

void Accesses::note(int step, bool is_added) {
  const auto change = [&](Steps& steps) { is_added ? (void)steps.insert(step) : (void)steps.erase(step); };
  const Node& node = program_.nodes[step];
  if (node.effects().any()) change(effects_);
  for (const Use& use : node.uses()) {
    if (use.reads()) change(buffers_[use.buffer].readers);
    if (use.writes()) change(buffers_[use.buffer].writers);
  }
}

}  // namespace reel::detail
