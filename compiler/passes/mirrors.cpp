#include <algorithm>

#include "reel/compiler/ir/size_rules.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/compiler/passes/rewrite.h"
#include "reel/compiler/select/kernel.h"

namespace reel::detail {
namespace {

/// Whether all that the node does is to round a dense run of float32 into a whole buffer, in the same order.
bool is_narrowing_copy(const Program& program, const Node& node) {
  if (!is_fusable(node) || !node.map.is_copy()) return false;
  const Port& from = node.map.inputs[0];
  const Port& to = node.map.outputs[0];
  return from.dtype == float32 && is_half(to.dtype) && from.strides == to.strides && program.covers(node.map, to);
}

/// Adds a store to `update` that does what `cast` does, if a kernel accepts that.
bool add_mirror(Node& update, const Region& cast) {
  const Port& from = cast.inputs[0];
  if (std::ranges::count(update.operands, from.buffer, &Use::buffer) != 1) return false;
  const auto weight = std::ranges::find(update.operands, from.buffer, &Use::buffer);
  const auto slot = static_cast<size_t>(weight - update.operands.begin());
  if (weight->layout.offset != from.offset || !derive<same_count>(weight->layout, space_of(cast.shape)) ||
      std::ranges::count(update.stores, slot, &Store::result) > 0) {
    return false;
  }
  const Port result = Port::over(*weight, Port::Kind::result);
  const Port mirror{
      .buffer = cast.outputs[0].buffer, .dtype = cast.outputs[0].dtype, .strides = result.strides, .is_mirror = true};
  update.stores.push_back({slot, true, Region::copy(weight->shape(), result, mirror)});
  if (kernels_for(update).empty()) {
    update.stores.pop_back();
    return false;
  }
  if (update.stores.size() == 1) update.ops.push_back("copy");
  return true;
}

}  // namespace

void mirror_weights(Program& program) {
  const Accesses accesses(program);
  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    Node& cast = program.nodes[i];
    if (!is_narrowing_copy(program, cast)) continue;
    const Buffer& weight = program.buffers[cast.map.inputs[0].buffer];
    const int update = accesses.sole_writer(cast.map.inputs[0].buffer);
    const int copy = cast.map.outputs[0].buffer;
    if (weight.kind != Buffer::Kind::external || weight.is_volatile || update <= i || accesses.is_visible(copy) ||
        accesses.sole_writer(copy) != i || any_between(accesses.readers(copy), update - 1, INT32_MAX) ||
        !add_mirror(program.nodes[update], cast.map)) {
      continue;
    }
    program.buffers[copy].kind = Buffer::Kind::mirror;
    program.refreshes.push_back(std::exchange(cast, {}));
  }
  program.close_gaps();
}

}  // namespace reel::detail
