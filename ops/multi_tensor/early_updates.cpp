// An optimizer's step and the gradients' norm are bound by memory, and can start on a layer as soon as the backward
// pass has left it. So they are cut into parts, which fill the gaps between that pass's kernels.
#include <algorithm>
#include <map>

#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/ops/multi_tensor/primitive.h"

namespace reel::detail {
namespace {

/// Of a part's tensors. A smaller one would not be worth its launch.
constexpr int64_t least_bytes = 32 << 20;

bool may_go_early(const Node& node) {
  if (!node.is<MultiTensorPrimitive>() || !node.device.is_cuda()) return false;
  const RuleType& rule = *node.core_as<MultiTensorPrimitive>().rule;
  // Stochastic rounding depends on a tensor's place in its launch.
  return rule.counts_steps ? !is_half(node.operands[MultiTensorPrimitive::first_item_operand].dtype())
                           : rule.reduces && rule.written == 0;
}

struct Item {
  size_t number;
  int follows = 0;  ///< the last node that touches its tensors
  int64_t bytes = 0;
};

/// In the order in which they are ready.
std::vector<Item> items_of(const Node& node, const Accesses& accesses, int position, int earliest) {
  const auto last_of = [&](const NodeSet& nodes) { return last_before(nodes, position).value_or(0); };
  std::vector<Item> items;
  for (size_t number = 0; number < node.core_as<MultiTensorPrimitive>().group_of_item.size(); ++number) {
    Item& item = items.emplace_back(Item{number, earliest});
    for (const Use& use : part_of(node, {&number, 1}).uses()) {
      if (!use.defined()) continue;
      item.follows =
          std::max({item.follows, last_of(accesses.readers(use.buffer)), last_of(accesses.writers(use.buffer))});
      item.bytes += use.shape().numel() * element_size(use.dtype());
    }
  }
  std::ranges::stable_sort(items, {}, &Item::follows);
  return items;
}

/// Each with the node that it follows.
std::multimap<int, Node> parts_of(const Node& node, const std::vector<Item>& items) {
  std::multimap<int, Node> parts;
  std::vector<size_t> numbers;
  int64_t bytes = 0;
  for (const Item& item : items) {
    numbers.push_back(item.number);
    bytes += item.bytes;
    const bool is_last = &item == &items.back();
    if (!is_last && (bytes < least_bytes || item.follows == items.back().follows)) continue;
    Node part = part_of(node, numbers, /*continues=*/!parts.empty());
    part.is_background = !is_last;
    parts.emplace(item.follows, std::move(part));
    numbers.clear();
    bytes = 0;
  }
  return parts;
}

void update_early(Program& program) {
  const Accesses accesses(program);
  std::multimap<int, Node> all;
  int last_barrier = 0;
  for (int position = 0; position < std::ssize(program.nodes); ++position) {
    Node& node = program.nodes[position];
    // A range check, such as that of an embedding's gradient, stops nothing on a GPU, so a part may pass it.
    if (node.effects().is_ordered()) last_barrier = position;
    if (!may_go_early(node)) continue;
    std::multimap<int, Node> parts = parts_of(node, items_of(node, accesses, position, last_barrier));
    if (parts.size() == 1) continue;
    all.merge(parts);
    node = {};
  }
  auto part = all.begin();
  int position = 0;
  for (Node& node : std::exchange(program.nodes, {})) {
    if (node.core) program.nodes.push_back(std::move(node));
    for (; part != all.end() && part->first == position; ++part) program.nodes.push_back(std::move(part->second));
    ++position;
  }
}

const RegisterRewrite rewrite(RegisterRewrite::after_ordering, "update_early", update_early);

}  // namespace
}  // namespace reel::detail
