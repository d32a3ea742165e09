#pragma once

#include <vector>

#include "reel/compiler/ir/node.h"
#include "reel/ops/multi_tensor/rule_type.h"
#include "reel/runtime/launch.h"

namespace reel::detail {

// With these the tables fill the 32,764 bytes that a kernel's parameters may have.
inline constexpr size_t max_table_items = 352;
inline constexpr size_t max_table_groups = 64;

/// Its operands are the scalar, the total, and then each tensor's streams and, if the rule counts, its step.
/// With `has_masters`, its master follows.
/// Its values are those of each group in turn.
struct MultiTensorPrimitive final : PrimitiveOf<MultiTensorPrimitive> {
  static constexpr size_t first_item_operand = 2;

  const char* label = nullptr;
  const RuleType* rule = nullptr;
  SmallVector<int32_t, 32> group_of_item;
  SmallVector<uint32_t, 4> switches_of_group;
  bool accumulates = false;
  bool has_masters = false;
  /// A rule of one stream that changes the gradients first. Its scalar stands in the total's place, and the last group
  /// is its own.
  const RuleType* gradient_rule = nullptr;
  /// Those whose gradient is a NarrowedGradient. The gradient rule must scale, and only sets their factors.
  SmallVector<int32_t, 4> narrowed_items;

  [[nodiscard]] size_t operands_per_item() const {
    return static_cast<size_t>(rule->streams) + (rule->counts_steps ? 1 : 0) + (has_masters ? 1 : 0);
  }
  [[nodiscard]] const char* name() const override { return label; }
  void describe(Key& key) const override;
  void describe_for_passes(Key& key) const override { describe(key); }
};

/// What a plan hands to the rule, on either device.
struct Tables {
  /// Without addresses and values.
  Tables(const Node& node, int32_t chunk_size);
  /// A copy with those of one run.
  [[nodiscard]] Tables bound_to(const Run& run) const;
  [[nodiscard]] int64_t workspace_bytes() const { return rule->reduces ? header.chunks * int64_t{sizeof(double)} : 0; }

  const RuleType* rule;
  const RuleType* gradient_rule;
  bool has_masters;
  TableHeader header{};
  SmallVector<int32_t, 32> ends;
  SmallVector<TableItem, 32> items;
  SmallVector<TableGroup, 2> groups;
  std::vector<std::pair<size_t, int>> mirrors;  ///< items, and the operands that mirror them
};

/// The node for those items alone. If it `continues` an earlier part, it adds to that one's total.
Node part_of(const Node& whole, std::span<const size_t> items, bool continues = false);

/// A Kernel::accepts_stores: each store must keep a half-precision mirror of a first stream that is float32.
bool stores_only_mirrors(const Node& node);

}  // namespace reel::detail
