#pragma once

#include <vector>

#include "reel/ops/multi_tensor/multi_tensor.h"
#include "reel/runtime/mirror.h"

namespace reel::detail {

// With these the tables fill the 32,764 bytes that a kernel's parameters may have.
inline constexpr size_t max_table_items = 352;
inline constexpr size_t max_table_groups = 64;

/// Its operands are the scalar, the total, and then each tensor's streams and, if the rule counts, its step.
/// Any mirrors come last. Its values are those of each group in turn.
struct MultiTensorPrimitive final : PrimitiveOf<MultiTensorPrimitive>, WritesMirrors {
  static constexpr size_t first_item_operand = 2;

  const char* label = nullptr;
  const RuleType* rule = nullptr;
  SmallVector<int32_t, 32> group_of_item;
  SmallVector<uint32_t, 4> switches_of_group;
  bool accumulates = false;
  std::vector<int32_t> mirrored_items;

  [[nodiscard]] const char* name() const override { return label; }
  void describe(Key& key) const override;
  [[nodiscard]] PlanPtr prepare_cpu(Operands operands) const override;
  REEL_IF_CUDA([[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override;)
  [[nodiscard]] bool can_mirror(size_t operand) const override;
  [[nodiscard]] std::shared_ptr<const Primitive> with_mirrors(std::span<const size_t> operands) const override;
};

/// What a plan hands to the rule, on either device.
struct Tables {
  /// Without addresses and values.
  Tables(const MultiTensorPrimitive& primitive, Operands operands, int32_t chunk_size);
  /// A copy with those of one run.
  [[nodiscard]] Tables bound_to(const Run& run) const;
  [[nodiscard]] int64_t workspace_bytes() const { return rule->reduces ? header.chunks * int64_t{sizeof(double)} : 0; }

  const RuleType* rule;
  TableHeader header{};
  SmallVector<int32_t, 32> ends;
  SmallVector<TableItem, 32> items;
  SmallVector<TableGroup, 2> groups;
  std::vector<int32_t> mirrored_items;
};

/// How many operands each tensor has.
inline size_t operands_per_item(const RuleType& rule) {
  return static_cast<size_t>(rule.streams) + (rule.counts_steps ? 1 : 0);
}

}  // namespace reel::detail
