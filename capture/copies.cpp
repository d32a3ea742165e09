#include "reel/capture/kernel.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/runtime/strided_writer.h"
#include "reel/tensor/layout.h"

namespace reel::detail::capture {
namespace {

/// Where `copy` puts the elements of `result`. Nothing if no strides say that.
std::optional<Layout> destination(const Kernel& copy, const Layout& result) {
  Kernel::End seen = copy.inputs[0];
  seen.offset = result.offset;
  seen.strides = result.strides;
  for (size_t d = 0; d < result.shape.size(); ++d) seen.strides[d] *= result.shape[d] > 1 ? 1 : 0;
  const std::optional<Kernel> moved = copy.moved_to(result.shape, copy.inputs[0], seen);
  if (!moved) return {};
  return Layout{result.shape, moved->outputs[0].strides, moved->outputs[0].offset, result.dtype};
}

bool touches(const Instruction& instruction, const Use& part) {
  return std::ranges::any_of(instruction.uses, [&](const Use& use) {
    return use.buffer == part.buffer &&
           (use.reads() || use.layout.dtype != part.layout.dtype || may_share_elements(use.layout, part.layout));
  });
}

}  // namespace

void skip_copies(Program& program) {
  Accesses accesses(program);
  const std::vector<bool> is_visible = program.visible();
  for (int c = 0; c < std::ssize(program.instructions); ++c) {
    const std::optional<Kernel> copy = Kernel::of(program.instructions[c]);
    if (!copy || !copy->is_copy()) continue;
    const Kernel::End& from = copy->inputs[0];
    const Kernel::End& to = copy->outputs[0];
    const int p = accesses.sole_writer(from.buffer);
    if (p == none || p >= c || from.dtype != to.dtype || is_visible[from.buffer] ||
        accesses.readers(from.buffer).size() > 1 || !copy->covers(program, from) ||
        program.buffers[to.buffer].kind != Buffer::Kind::temporary) {
      continue;
    }

    Instruction producer = program.instructions[p];
    const auto* writer = dynamic_cast<const WritesStrided*>(producer.primitive.get());
    const auto result = std::ranges::find(producer.uses, from.buffer, &Use::buffer);
    if (writer == nullptr || !program.covers(*result) || result->layout.dtype != from.dtype) continue;
    const std::optional<Layout> layout = destination(*copy, result->layout);
    if (!layout || layout->offset * element_size(layout->dtype) % 16 != 0) continue;
    const Use part{to.buffer, *layout, Access::write};
    const auto is_in_the_way = [&](const Instruction& instruction) { return touches(instruction, part); };
    if (std::any_of(&program.instructions[p], &program.instructions[c], is_in_the_way)) continue;

    producer.primitive = writer->writing_to(static_cast<size_t>(result - producer.uses.begin()), *layout);
    if (!producer.primitive) continue;
    *result = part;
    if (producer.ops.size() == 1) producer.ops.push_back("copy");
    accesses.replace(program, p, std::move(producer));
    accesses.replace(program, c, {});
  }
  program.close_gaps();
}

}  // namespace reel::detail::capture
