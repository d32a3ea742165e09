#include "reel/ops/multi_tensor/primitive.h"

#include <algorithm>

#include "reel/tensor/layout.h"

namespace reel::detail {

void MultiTensorPrimitive::describe(Key& key) const {
  key << rule << gradient_rule << accumulates << has_masters << group_of_item.size();
  for (const int32_t group : group_of_item) key << group;
  for (const uint32_t switches : switches_of_group) key << switches;
  key << narrowed_items.size();
  for (const int32_t item : narrowed_items) key << item;
}

Node part_of(const Node& whole, std::span<const size_t> items, bool continues) {
  constexpr size_t first = MultiTensorPrimitive::first_item_operand;
  const auto& given = whole.core_as<MultiTensorPrimitive>();
  auto core = std::make_shared<MultiTensorPrimitive>(given);
  core->group_of_item.clear();
  core->narrowed_items.clear();
  Node part{.core = core,
            .operands = {whole.operands.begin(), whole.operands.begin() + first},
            .numbers = whole.numbers,
            .device = whole.device,
            .ops = whole.ops,
            .is_backward = whole.is_backward};
  if (continues && given.rule->reduces) {
    core->accumulates = true;
    part.operands[1].access = Access::update;
  }
  for (const size_t item : items) {
    const size_t slot = first + item * given.operands_per_item();
    if (const auto store = std::ranges::find(whole.stores, slot, &Store::result); store != whole.stores.end())
      part.stores.emplace_back(*store).result = part.operands.size();
    if (std::ranges::count(given.narrowed_items, static_cast<int32_t>(item)) > 0)
      core->narrowed_items.push_back(static_cast<int32_t>(core->group_of_item.size()));
    core->group_of_item.push_back(given.group_of_item[item]);
    std::ranges::copy(std::span(whole.operands).subspan(slot, given.operands_per_item()),
                      std::back_inserter(part.operands));
  }
  return part;
}

bool stores_only_mirrors(const Node& node) {
  constexpr size_t first = MultiTensorPrimitive::first_item_operand;
  const auto& primitive = node.core_as<MultiTensorPrimitive>();
  return primitive.rule->writes(0) && std::ranges::all_of(node.stores, [&](const Store& store) {
           const Port& mirror = store.target();
           return store.result >= first && (store.result - first) % primitive.operands_per_item() == 0 &&
                  store.region.is_copy() && mirror.is_mirror && is_half(mirror.dtype) && mirror.alignment() == 16 &&
                  store.region.inputs[0].dtype == float32 && mirror.strides == store.region.inputs[0].strides;
         });
}

Tables::Tables(const Node& node, int32_t chunk_size)
    : rule(node.core_as<MultiTensorPrimitive>().rule),
      gradient_rule(node.core_as<MultiTensorPrimitive>().gradient_rule),
      has_masters(node.core_as<MultiTensorPrimitive>().has_masters) {
  const auto& primitive = node.core_as<MultiTensorPrimitive>();
  const Uses operands = node.operands;
  header.scalar.is_double = operands[0].defined() && operands[0].dtype() == float64 ? 1 : 0;
  header.total.is_double = operands[1].defined() && operands[1].dtype() == float64 ? 1 : 0;
  header.chunk_size = chunk_size;
  header.accumulates = primitive.accumulates ? 1 : 0;
  size_t operand = MultiTensorPrimitive::first_item_operand;
  for (const int32_t group : primitive.group_of_item) {
    const int64_t count = operands[operand].shape().numel();
    operand += primitive.operands_per_item();
    header.chunks += static_cast<int32_t>(ceil_div(count, chunk_size));
    ++header.items;
    ends.push_back(header.chunks);
    items.push_back({{}, nullptr, count, group, false, false, nullptr});
  }
  for (const int32_t item : primitive.narrowed_items) items[item].is_narrowed = true;
  for (const Store& store : node.stores) {
    const size_t item = (store.result - MultiTensorPrimitive::first_item_operand) / primitive.operands_per_item();
    items[item].mirror_is_float16 = store.target().dtype == float16;
    mirrors.emplace_back(item, store.target().buffer);
  }
  for (const uint32_t switches : primitive.switches_of_group) groups.push_back({{}, switches});
  header.last_group = static_cast<int32_t>(groups.size()) - 1;
}

Tables Tables::bound_to(const Run& run) const {
  Tables bound = *this;
  void* const* address = run.data;
  bound.header.scalar.data = *address++;
  bound.header.total.data = *address++;
  bound.header.partials = static_cast<double*>(run.workspace);
  for (int32_t i = 0; i < header.items; ++i) {
    TableItem& item = bound.items[static_cast<size_t>(i)];
    for (int stream = 0; stream < rule->streams; ++stream) item.data[stream] = *address++;
    if (rule->counts_steps) item.step = static_cast<int64_t*>(*address++);
    if (has_masters) item.twin = *address++;
  }
  for (const auto& [item, operand] : mirrors) bound.items[item].twin = run.at<uint16_t>(operand);
  const Argument* argument = run.arguments;
  for (int32_t group = 0; group <= header.last_group; ++group) {
    const RuleType* owner = gradient_rule != nullptr && group == header.last_group ? gradient_rule : rule;
    for (int value = 0; value < owner->values; ++value)
      bound.groups[static_cast<size_t>(group)].values[value] = *argument++;
  }
  return bound;
}

}  // namespace reel::detail
