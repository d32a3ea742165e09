#include "reel/capture/report.h"

#include <algorithm>

#include "reel/compiler/ir/lower.h"
#include "reel/compiler/ir/text.h"

namespace reel::detail::capture {
namespace {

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
    text += fmt::format("  {:<8} {} {} {}\n", node.is_backward ? "backward" : "forward", ops, output.dtype(),
                        output.shape());
  }
  return text;
}

std::string first_difference(const Program& before, const Program& now) {
  const auto [was, is] = std::ranges::mismatch(before.nodes, now.nodes,
                                               [](const Node& a, const Node& b) { return to_text(a) == to_text(b); });
  if (was == before.nodes.end() || is == now.nodes.end()) {
    return before.nodes.size() == now.nodes.size()
               ? "gives an op other options"
               : fmt::format("has {} launches in place of {}", now.nodes.size(), before.nodes.size());
  }
  return fmt::format("differs at launch {}, which was {} and is {}", was - before.nodes.begin(), was->name(),
                     is->name());
}

std::string changed_number(const Program& program, int slot, int64_t before, int64_t now) {
  const auto taker = std::ranges::find_if(program.nodes, [&](const Node& node) {
    return std::ranges::count(NodeLaunch(node).numbers, slot, &Number::slot) > 0;
  });
  return fmt::format("gives {} the number {} in place of {}", taker != program.nodes.end() ? taker->name() : "an op",
                     number_text(now), number_text(before));
}

}  // namespace reel::detail::capture
