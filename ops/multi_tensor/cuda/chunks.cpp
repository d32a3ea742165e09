#include <algorithm>

#include "reel/backend/cuda/function.h"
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

/// One round of loads for each thread if that leaves multiprocessors idle, and up to eight to spread the cost of
/// preparing the rule.
int32_t chunk_size_for(const MultiTensorPrimitive& primitive, Operands operands, DType dtype) {
  int64_t elements = 0;
  for (size_t item = 0; item < primitive.group_of_item.size(); ++item)
    elements +=
        operands[MultiTensorPrimitive::first_item_operand + item * operands_per_item(*primitive.rule)].shape().numel();
  const int64_t round = multi_tensor_threads * (16 / element_size(dtype));
  const int64_t wanted_blocks = int64_t{32} * cuda::properties().multiprocessors;
  return static_cast<int32_t>(round * std::clamp<int64_t>(elements / (round * wanted_blocks), 1, 8));
}

std::string preamble(const RuleType& rule, DType dtype) {
  return fmt::format(R"(#include "reel/ops/multi_tensor/cuda/chunks.cuh"
#include "{}"
using namespace reel::detail;
using T = {};
using R = {}<Math<T>>;
)",
                     rule.header, cuda::type_name(dtype), rule.spelling.substr(0, rule.spelling.find('<')));
}

}  // namespace

PlanPtr MultiTensorPrimitive::prepare_cuda(Operands operands) const {
  const DType dtype = operands[first_item_operand].dtype();
  Tables tables(*this, operands, chunk_size_for(*this, operands, dtype));
  const size_t items = capacity_for(tables.items.size(), {8, 32, 96, 192, max_table_items});
  const size_t groups = capacity_for(tables.groups.size(), {2, 16, max_table_groups});
  tables.ends.resize(items);
  tables.items.resize(items);
  tables.groups.resize(groups);

  const std::string start = preamble(*rule, dtype);
  const cuda::Kernel chunks(label, start + fmt::format(R"(
extern "C" __global__ void __launch_bounds__(multi_tensor_threads) {0}(
    const __grid_constant__ TableHeader header, const __grid_constant__ multi_tensor::Array<int32_t, {1}> ends,
    const __grid_constant__ multi_tensor::Array<TableItem, {1}> items,
    const __grid_constant__ multi_tensor::Array<TableGroup, {2}> groups) {{
  multi_tensor::run_chunk<R, T>(header, ends.at, items.at, groups.at);
}})",
                                                       label, items, groups));
  const cuda::Kernel finish = !rule->reduces ? cuda::Kernel() : cuda::Kernel("multi_tensor_finish", start + R"(
extern "C" __global__ void multi_tensor_finish(const TableHeader header, const TableGroup group) {
  multi_tensor::finish<R>(header, group);
})");

  return make_plan("nvrtc", tables.workspace_bytes(), [tables, chunks, finish](const Run& run) {
    Tables bound = tables.bound_to(run);
    void* parameters[] = {&bound.header, bound.ends.data(), bound.items.data(), bound.groups.data()};
    chunks.launch_packed({bound.header.chunks, multi_tensor_threads}, cuda::stream_of(run), parameters);
    if (bound.rule->reduces)
      finish.launch({1, multi_tensor_threads}, cuda::stream_of(run), bound.header, bound.groups[0]);
  });
}

}  // namespace reel::detail
