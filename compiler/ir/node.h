#pragma once

#include <memory>
#include <vector>

#include "reel/compiler/ir/region.h"

namespace reel::detail {

/// The core of a node that is nothing but a region: elementwise work, a reduction or a norm.
struct Map final : PrimitiveOf<Map> {
  [[nodiscard]] const char* name() const override { return "map"; }
  void describe(Key& /*key*/) const override {}
};

/// The core of a node that reads its operand, a CPU scalar, into the slot of its number. The host does that itself.
struct ReadScalar final : PrimitiveOf<ReadScalar> {
  [[nodiscard]] const char* name() const override { return "read_scalar"; }
  void describe(Key& /*key*/) const override {}
};

/// An epilogue, applied to a result of a core as it is written: an activation, a cast, a place in a larger tensor, or
/// sums such as batch norm's.
struct Store {
  size_t result;  ///< which of the core's operands it is
  /// Whether the result itself is written too. If not, that operand has a layout but no buffer, and the region's first
  /// output takes its place in the launch.
  bool keeps_result;
  /// Over the result's shape. If it has rows, its only reductions are sums that need no other, and only outputs that
  /// are per row depend on them.
  Region region;

  /// The first output.
  [[nodiscard]] const Port& target() const { return region.outputs[0]; }
};

/// One launch: a core, and then its stores. A kernel may do them all at once.
struct Node {
  std::shared_ptr<const Primitive> core{};  ///< null in a gap that a pass has left
  std::vector<Use> operands{};              ///< the core's
  std::vector<Number> numbers{};            ///< the core's
  Region map{};                             ///< if the core is Map
  std::vector<Store> stores{};
  Device device{};
  std::vector<const char*> ops{};  ///< the names of the launches that it stands for
  size_t ops_before_rows = 0;      ///< of a map with rows: how many of those come before the first that has them
  bool is_backward = false;
  /// The position of its core in the program as it was traced. A core that a pass has made has none, and no attribute
  /// that depends on sizes.
  int origin = -1;
  /// A hint: the kernel should take the rows from the last to the first, to find more of them in the cache.
  bool is_reversed = false;
  /// A hint: no node waits for it soon, so in a graph it gives way to those beside it.
  bool is_background = false;
  uint64_t id = 0;  ///< Nodes that share one, other than 0, differ only in their layouts and their core's attributes.

  static Node of(Region region, Device device, std::vector<const char*> ops, size_t ops_before_rows = 0);

  template <class Core>
  [[nodiscard]] bool is() const {
    return dynamic_cast<const Core*>(core.get()) != nullptr;
  }
  template <class Core>
  [[nodiscard]] const Core& core_as() const {
    return dynamic_cast<const Core&>(*core);
  }

  /// A name for `ops` together. It lives for ever.
  [[nodiscard]] const char* name() const;
  [[nodiscard]] Effects effects() const;

  /// The operands of its launch: the core's, and then the memory of each region's inputs and outputs.
  [[nodiscard]] std::vector<Use> uses() const;
  /// Calls `visit(position, port)` for each port of kind memory, with its position in uses().
  void for_each_memory_port(const std::function<void(size_t, Port&)>& visit);
  /// Replaces each buffer's number with `renumbered(number)`.
  void renumber(const std::function<int(int)>& renumbered);

  /// Its only store, if that takes operand number `result` to one output of the same dtype and shape. Else null.
  [[nodiscard]] const Store* sole_store_of(size_t result) const;
  /// Whether a port of `store` is memory with the dtype and strides of the result.
  [[nodiscard]] bool lies_like_result(const Store& store, const Port& port) const;
};

}  // namespace reel::detail
