#include "reel/capture/trace.h"

#include <algorithm>

#include "reel/compiler/expr/formula_call.h"
#include "reel/compiler/ir/lower.h"
#include "reel/compiler/ir/size_rules.h"
#include "reel/tensor/settings.h"

namespace reel::detail::capture {
namespace {

const FormulaCall* formula_of(const Trace::Launch& launch) {
  const Primitive& primitive = *launch.primitive;
  return typeid(primitive) == typeid(FormulaCall) ? static_cast<const FormulaCall*>(&primitive) : nullptr;
}

/// Two bits for each dimension's size, and one for its stride.
uint64_t pattern_of(const Layout& layout) {
  uint64_t pattern = layout.shape.size();
  for (size_t d = 0; d < layout.shape.size(); ++d) {
    const int64_t size = std::min<int64_t>(layout.shape[d], 2);
    pattern = std::rotl(pattern, 3) ^ static_cast<uint64_t>(size * 2 + (size != 1 && layout.strides[d] != 0 ? 1 : 0));
  }
  return pattern;
}

/// What describe() and describe_structure() share.
void describe_dataflow(const Trace& trace, Key& key) {
  key << trace.launches.size() << trace.buffers.size() << trace.sources.size();
  describe_switches(key);
  for (size_t b = 0; b < trace.buffers.size(); ++b) {
    const Buffer& buffer = trace.buffers[b];
    key << (buffer.device.index() * 64 + static_cast<int>(buffer.kind) * 4 + (buffer.is_volatile ? 2 : 0) +
            (trace.is_output(b) ? 1 : 0));
  }
  for (const Trace::Launch& launch : trace.launches) {
    const Primitive& primitive = *launch.primitive;
    key << &typeid(primitive) << primitive.name() << (launch.use_count << 16 | launch.slots.size())
        << launch.device.index();
    key.words.append(launch.slots.begin(), launch.slots.end());
  }
  for (const Use& use : trace.uses) {
    key << (int64_t{use.buffer} * (1 << 24) + (static_cast<int64_t>(use.dtype()) << 16) + (use.base_alignment << 8) +
            static_cast<int64_t>(use.access));
  }
}

}  // namespace

void describe_switches(Key& key) {
  key << are_deterministic_algorithms_enabled() << gpu::is_tf32_allowed() << (gpu::kernels() == "vendor");
}

void Trace::trim_buffers() {
  for (size_t b = 0; b < buffers.size(); ++b) {
    if (buffers[b].kind != Buffer::Kind::external) continue;
    Usage& usage = usages[b];
    usage.begin = std::min(usage.begin, usage.end);
    bindings.buffers[b].base = usage.begin / 16 * 16;
    buffers[b].bytes = usage.end - bindings.buffers[b].base;
  }
  for (Use& use : uses) {
    if (!use.defined()) continue;
    const int64_t base = bindings.buffers[use.buffer].base;
    if (base != 0) use.layout.offset = std::max<int64_t>(use.layout.offset - base / element_size(use.dtype()), 0);
  }
}

void Trace::describe(Key& key) const {
  describe_dataflow(*this, key);
  for (const Buffer& buffer : buffers) key << buffer.bytes;
  for (const Launch& launch : launches) launch.primitive->describe(key);
  for (const Use& use : uses) {
    key << use.shape() << use.layout.offset;
    key.words.append(use.strides().begin(), use.strides().end());
  }
}

void Trace::describe_structure(Key& key) const {
  describe_dataflow(*this, key);
  for (const Launch& launch : launches) {
    const Effects effects = launch.primitive->effects();
    key << (effects.checks ? 1 : 0) + (effects.communicates ? 2 : 0) + (effects.is_opaque ? 4 : 0);
    launch.primitive->describe_for_passes(key);
    if (const FormulaCall* call = formula_of(launch)) {
      call->describe_without_shape(key);
      key << pattern_of(space_of(call->shape));
    }
  }
  for (const Use& use : uses) key << pattern_of(use.layout);
}

std::vector<Layout> Trace::layouts() const {
  std::vector<Layout> all;
  all.reserve(uses.size() + buffers.size() + launches.size());
  for (const Use& use : uses) all.push_back(use.layout);
  for (const Buffer& buffer : buffers) all.push_back(bytes_layout(buffer.bytes));
  for (const Launch& launch : launches) {
    if (const FormulaCall* call = formula_of(launch)) all.push_back(space_of(call->shape));
  }
  return all;
}

Program Trace::program() const {
  Program made;
  made.buffers = buffers;
  made.slots = static_cast<int>(sources.size());
  for (const Launch& launch : launches) {
    std::vector<Number> numbers;
    for (const int slot : launch.slots) numbers.push_back({.slot = slot});
    const Uses operands = uses_of(launch);
    Node node = node_for(*launch.primitive, {operands.begin(), operands.end()}, std::move(numbers), launch.device);
    node.is_backward = launch.is_backward;
    node.origin = static_cast<int>(made.nodes.size());
    made.nodes.push_back(std::move(node));
  }
  for (size_t b = 0; b < buffers.size(); ++b) {
    if (is_output(b)) made.results.push_back({static_cast<int>(b), bytes_layout(buffers[b].bytes)});
  }
  return made;
}

}  // namespace reel::detail::capture
