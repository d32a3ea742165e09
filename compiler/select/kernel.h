#pragma once

#include <typeindex>
#include <vector>

#include "reel/compiler/ir/node.h"
#include "reel/runtime/launch.h"
#include "reel/runtime/route.h"

// The registry of kernels. A file in a cpu/ or cuda/ folder adds one with a constant at namespace scope:
//
//   const Register<Pool> kernel({.name = "rows", .platform = Platform::cpu, .build = build});
namespace reel::detail {

enum class Platform : uint8_t { cpu, cuda };

/// One way to run the nodes that have a certain core.
struct Kernel {
  const char* name;  ///< Kernels of one tier are tried in the order of their names.
  Platform platform;
  Tier tier = Tier::preferred;
  bool calls_vendor = false;  ///< it calls a vendor's library, and so cannot be built without a GPU
  /// Where it accepts, it is taken without timing. Timing repeats one launch on warm caches, which misleads for a
  /// kernel that streams its operands from memory.
  bool is_untimed = false;
  bool sums_in_stores = false;  ///< `accepts_stores` is also asked about stores that have rows
  bool reverses = false;        ///< it heeds Node::is_reversed
  /// Whether it takes the core with these operands. Null takes all.
  bool (*accepts)(const Node& node) = nullptr;
  /// Whether it also does the node's stores. Null takes none.
  bool (*accepts_stores)(const Node& node) = nullptr;
  /// Given a lowered node that it accepts. It may be slow, and may still find that it cannot serve, and return null.
  PlanPtr (*build)(const Node& node);
};

void register_kernel(std::type_index core, const Kernel& kernel);

template <class Core>
struct Register {
  explicit Register(const Kernel& kernel) { register_kernel(typeid(Core), kernel); }
};

/// A Kernel::build for a primitive that has only one kernel, and builds that itself.
template <class Core>
PlanPtr prepare_core(const Node& node) {
  return node.core_as<Core>().prepare(node.operands);
}

/// The kernels of the node's device that accept it with its stores, by tier and name.
std::vector<const Kernel*> kernels_for(const Node& node);

/// Whether one of those calls no vendor.
bool has_own_kernel(const Node& node);

/// Whether any kernel of the node's core and device can sum in its stores. It spares a pass from trying.
bool may_sum_in_stores(const Node& node);

}  // namespace reel::detail
