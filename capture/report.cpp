#include "reel/capture/report.h"

#include <algorithm>
#include <cstring>

#include "reel/compiler/ir/lower.h"

namespace reel::detail::capture {
namespace {

bool same_attributes(const Node& a, const Node& b) {
  Key first;
  Key second;
  a.core->describe(first);
  b.core->describe(second);
  return first.words == second.words && a.map.graph == b.map.graph && a.map.shape == b.map.shape &&
         a.map.reduced == b.map.reduced;
}

/// Only the kernel knows an argument's type. Bits that spell a small integer are taken for one: as a double they would
/// be subnormal.
std::string number_text(int64_t bits) {
  constexpr int64_t small = int64_t{1} << 40;
  return bits > -small && bits < small ? fmt::format("{}", bits) : fmt::format("{}", std::bit_cast<double>(bits));
}

}  // namespace

std::string summary(const Program& program) {
  std::string text;
  for (const Node& node : program.nodes) {
    std::string ops;
    for (const char* op : node.ops) ops += fmt::format("{}{}", ops.empty() ? "" : " + ", op);
    const Use output =
        std::ranges::max(node.uses(), {}, [](const Use& use) { return std::pair(use.writes(), use.shape().numel()); });
    text += fmt::format("  {} {} {}\n", ops, output.dtype(), output.shape());
  }
  return text;
}

std::string first_difference(const Program& recorded, const Bindings& recorded_bindings, const Program& traced,
                             const Bindings& traced_bindings) {
  const auto same_use = [&](const Use& a, const Use& b) {
    if (a.buffer != b.buffer || !a.defined()) return a.buffer == b.buffer;
    const Buffer& was = recorded.buffers[a.buffer];
    const Buffer& is = traced.buffers[b.buffer];
    return was.kind == is.kind && was.device == is.device && was.bytes == is.bytes &&
           (was.kind != Buffer::Kind::external ||
            &recorded_bindings.storage_of(a.buffer) == &traced_bindings.storage_of(b.buffer)) &&
           a.shape() == b.shape() && a.strides() == b.strides() && a.layout.offset == b.layout.offset &&
           a.dtype() == b.dtype();
  };
  const auto same_constant = [&](const Use& use) {
    if (!use.defined() || recorded.buffers[use.buffer].kind != Buffer::Kind::constant) return true;
    const Storage& was = recorded_bindings.storage_of(use.buffer);
    return std::memcmp(was.data, traced_bindings.storage_of(use.buffer).data, was.bytes) == 0;
  };

  for (size_t i = 0; i < std::min(recorded.nodes.size(), traced.nodes.size()); ++i) {
    const std::string_view name = recorded.nodes[i].name();
    const NodeLaunch was(recorded.nodes[i]);
    const NodeLaunch is(traced.nodes[i]);
    const std::string where = fmt::format("launch {}, {},", i, name);
    if (name != traced.nodes[i].name()) return fmt::format("{} is now {}", where, traced.nodes[i].name());
    if (!std::ranges::equal(was.uses, is.uses, same_use)) return where + " now works on other tensors";
    if (!std::ranges::all_of(was.uses, same_constant)) return where + " now reads other values from the host";
    if (!same_attributes(recorded.nodes[i], traced.nodes[i]) || was.numbers.size() != is.numbers.size())
      return where + " now has other options";
    const auto [before, now] = std::ranges::mismatch(was.numbers, is.numbers);
    if (before != was.numbers.end())
      return fmt::format("{} was given {} and now {}", where, number_text(before->bits), number_text(now->bits));
  }
  if (recorded.nodes.size() != traced.nodes.size())
    return fmt::format("there were {} launches and now {}", recorded.nodes.size(), traced.nodes.size());
  return std::ranges::equal(recorded.results, traced.results, same_use) ? "" : "it now returns other tensors";
}

}  // namespace reel::detail::capture
