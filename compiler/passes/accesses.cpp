#include "reel/compiler/passes/accesses.h"

#include <algorithm>

namespace reel::detail {

Accesses::Accesses(Program& program)
    : program_(program),
      buffers_(program.buffers.size()),
      is_visible_(program.visible()),
      slot_writers_(program.slots, no_node) {
  for (int position = 0; position < std::ssize(program.nodes); ++position) {
    note(position, true);
    if (program.nodes[position].is<ReadScalar>()) slot_writers_[program.nodes[position].numbers[0].slot] = position;
  }
}

void Accesses::replace(int position, Node node) {
  note(position, false);
  program_.nodes[position] = std::move(node);
  buffers_.resize(program_.buffers.size());
  note(position, true);
}

bool Accesses::is_unchanged(const Port& input, int first, int last) const {
  if (input.number.slot != no_slot)
    return slot_writers_[input.number.slot] <= first || slot_writers_[input.number.slot] >= last;
  return !input.is_memory() || !any_between(writers(input.buffer), first, last);
}

bool Accesses::inputs_unchanged(const Region& region, int first, int last) const {
  return std::ranges::all_of(region.inputs, [&](const Port& input) { return is_unchanged(input, first, last); });
}

bool Accesses::inputs_unchanged(Uses uses, int first, int last) const {
  return std::ranges::none_of(
      uses, [&](const Use& use) { return use.reads() && any_between(writers(use.buffer), first, last); });
}

void Accesses::note(int position, bool is_added) {
  const auto change = [&](NodeSet& positions) {
    is_added ? (void)positions.insert(position) : (void)positions.erase(position);
  };
  const Node& node = program_.nodes[position];
  if (node.effects().any()) change(effects_);
  for (const Use& use : node.uses()) {
    if (use.reads()) change(buffers_[use.buffer].readers);
    if (use.writes()) change(buffers_[use.buffer].writers);
  }
}

}  // namespace reel::detail
