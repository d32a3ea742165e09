#include <map>

#include "reel/capture/kernel.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/runtime/mirror.h"

namespace reel::detail::capture {
namespace {

/// Whether all that the kernel does is to round a dense run of float32 into a whole buffer, in the same order.
bool is_narrowing_copy(const Program& program, const Kernel& kernel) {
  if (!kernel.is_copy()) return false;
  const Kernel::End& from = kernel.inputs[0];
  const Kernel::End& to = kernel.outputs[0];
  return from.dtype == float32 && is_half(to.dtype) && from.strides == to.strides && kernel.covers(program, to);
}

}  // namespace

void mirror_weights(Program& program) {
  const Accesses accesses(program);
  const std::vector<bool> is_visible = program.visible();
  std::map<int, std::vector<size_t>> mirrored;  // operands, by instruction
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    const std::optional<Kernel> cast = Kernel::of(program.instructions[i]);
    if (!cast || !is_narrowing_copy(program, *cast)) continue;
    const Kernel::End& from = cast->inputs[0];
    const int copy = cast->outputs[0].buffer;
    const Buffer& weight = program.buffers[from.buffer];
    const int update = accesses.sole_writer(from.buffer);
    if (weight.kind != Buffer::Kind::external || weight.hold->may_change_unseen() || update < i || is_visible[copy] ||
        accesses.sole_writer(copy) != i || any_between(accesses.readers(copy), update - 1, INT32_MAX)) {
      continue;
    }

    const auto* writer = dynamic_cast<const WritesMirrors*>(program.instructions[update].primitive.get());
    std::vector<Use>& uses = program.instructions[update].uses;
    const auto use = std::ranges::find(uses, from.buffer, &Use::buffer);
    const auto operand = static_cast<size_t>(use - uses.begin());
    if (writer == nullptr || !writer->can_mirror(operand) || std::ranges::count(uses, from.buffer, &Use::buffer) > 1 ||
        use->layout.offset != from.offset || use->layout.shape.numel() != cast->shape.numel() ||
        std::ranges::count(mirrored[update], operand) > 0) {
      continue;
    }

    const Use mirror{copy, {use->layout.shape, use->layout.strides, 0, cast->outputs[0].dtype}, Access::update};
    uses.push_back(mirror);
    mirrored[update].push_back(operand);
    program.buffers[copy].kind = Buffer::Kind::mirror;
    program.buffers[copy].mirror = weight.hold->mirror(from.offset, cast->shape.numel(), mirror.layout.dtype);
    program.refreshes.push_back(cast->to_instruction());
    program.instructions[i] = {};
  }

  for (const auto& [update, operands] : mirrored) {
    if (operands.empty()) continue;
    Instruction& instruction = program.instructions[update];
    instruction.primitive = dynamic_cast<const WritesMirrors&>(*instruction.primitive).with_mirrors(operands);
    instruction.ops.push_back("copy");
  }
  program.close_gaps();
}

}  // namespace reel::detail::capture
