#include <algorithm>

#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/multi_tensor/primitive.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

static_assert(sizeof(TableHeader) + max_table_items * (sizeof(int32_t) + sizeof(TableItem)) +
                  max_table_groups * sizeof(TableGroup) <=
              32764);

/// A launch takes longer the more bytes its parameters have, and each size of table is another kernel to compile.
size_t capacity_for(size_t count, std::initializer_list<size_t> capacities) {
  return *std::find_if(capacities.begin(), capacities.end(), [&](size_t capacity) { return capacity >= count; });
}

/// One round of loads for each thread if that leaves multiprocessors idle, and else two, to spread the cost of
/// preparing the rule. More are slower, unless each chunk leaves a partial result.
int32_t chunk_size_for(const MultiTensorPrimitive& primitive, Uses operands, DType dtype) {
  int64_t elements = 0;
  for (size_t item = 0; item < primitive.group_of_item.size(); ++item)
    elements +=
        operands[MultiTensorPrimitive::first_item_operand + item * primitive.operands_per_item()].shape().numel();
  const int64_t round = multi_tensor_threads * (16 / element_size(dtype));
  const int64_t wanted_blocks = int64_t{32} * cuda::properties().multiprocessors;
  return static_cast<int32_t>(
      round * std::clamp<int64_t>(elements / (round * wanted_blocks), 1, primitive.rule->reduces ? 8 : 2));
}

PlanPtr build(const Node& node) {
  const auto& primitive = node.core_as<MultiTensorPrimitive>();
  const RuleType& rule = *primitive.rule;
  const DType dtype = node.operands[MultiTensorPrimitive::first_item_operand].dtype();
  Tables tables(node, chunk_size_for(primitive, node.operands, dtype));
  const size_t items = capacity_for(tables.items.size(), {8, 32, 96, 192, max_table_items});
  const size_t groups = capacity_for(tables.groups.size(), {2, 16, max_table_groups});
  tables.ends.resize(items);
  tables.items.resize(items);
  tables.groups.resize(groups);

  const auto spelled = [&](const RuleType& type) {
    return fmt::format("{}<Math<{}>>", type.spelling.substr(0, type.spelling.find('<')), cuda::type_name(dtype));
  };
  const std::string rule_name = spelled(rule);
  const RuleType* gradient_rule = primitive.gradient_rule;
  const auto instance = [&](const std::string& name) {
    return cuda::Instance{"reel/ops/multi_tensor/cuda/chunks.cuh", "multi_tensor::" + name,
                          fmt::format("#include \"{}\"\n#include \"{}\"", rule.header,
                                      (gradient_rule != nullptr ? *gradient_rule : rule).header)};
  };
  const cuda::Function<TableHeader, ArrayArgument<int32_t>, ArrayArgument<TableItem>, ArrayArgument<TableGroup>> chunks(
      instance(fmt::format("run_chunks<{}, {}, {}, {}, {}>", rule_name,
                           gradient_rule != nullptr ? spelled(*gradient_rule) : "Rule", cuda::type_name(dtype), items,
                           groups)));
  using Finish = cuda::Function<TableHeader, TableGroup>;
  const Finish finish = rule.reduces ? Finish(instance(fmt::format("finish<{}>", rule_name))) : Finish();

  return make_plan("nvrtc", tables.workspace_bytes(), [tables, chunks, finish](const Run& run) {
    const Tables bound = tables.bound_to(run);
    chunks.launch({.blocks = bound.header.chunks, .threads = multi_tensor_threads, .overlaps = true},
                  cuda::stream_of(run), bound.header, {bound.ends.data()}, {bound.items.data()}, {bound.groups.data()});
    if (bound.rule->reduces)
      finish.launch({.threads = multi_tensor_threads, .overlaps = true}, cuda::stream_of(run), bound.header,
                    bound.groups[0]);
  });
}

const Register<MultiTensorPrimitive> kernel(
    {.name = "chunks", .platform = Platform::cuda, .accepts_stores = stores_only_mirrors, .build = build});

}  // namespace
}  // namespace reel::detail
