#include "reel/compiler/select/kernel.h"

#include <algorithm>
#include <list>
#include <map>
#include <string_view>

namespace reel::detail {
namespace {

/// It changes only while libraries load, and is never destroyed.
std::map<std::type_index, std::list<Kernel>>& registry() {
  static auto* kernels = new std::map<std::type_index, std::list<Kernel>>;
  return *kernels;
}

const std::list<Kernel>& all_for(const Node& node) {
  static const auto& none = *new std::list<Kernel>;
  const Primitive& core = *node.core;
  const auto registered = registry().find(typeid(core));
  return registered != registry().end() ? registered->second : none;
}

Platform platform_of(const Node& node) { return node.device.is_cpu() ? Platform::cpu : Platform::cuda; }

}  // namespace

void register_kernel(std::type_index core, const Kernel& kernel) {
  std::list<Kernel>& kernels = registry()[core];
  kernels.push_back(kernel);
  kernels.sort([](const Kernel& a, const Kernel& b) {
    return std::pair(a.tier, std::string_view(a.name)) < std::pair(b.tier, std::string_view(b.name));
  });
}

std::vector<const Kernel*> kernels_for(const Node& node) {
  std::vector<const Kernel*> found;
  const bool has_sums = std::ranges::any_of(node.stores, [](const Store& store) { return store.region.has_rows(); });
  bool is_requested = false;
  for (const Kernel& kernel : all_for(node)) {
    if (kernel.platform != platform_of(node) || !is_enabled(kernel.tier, node.device)) continue;
    if (kernel.accepts != nullptr && !kernel.accepts(node)) continue;
    // Under REEL_KERNELS=vendor, fusing a store must not move the core from the vendor's kernel to reel's.
    if (is_requested && kernel.tier != Tier::on_request && !node.stores.empty()) break;
    is_requested = kernel.tier == Tier::on_request;
    if (has_sums && !kernel.sums_in_stores) continue;
    if (node.stores.empty() || (kernel.accepts_stores != nullptr && kernel.accepts_stores(node)))
      found.push_back(&kernel);
  }
  return found;
}

bool has_own_kernel(const Node& node) { return !std::ranges::all_of(kernels_for(node), &Kernel::calls_vendor); }

bool may_sum_in_stores(const Node& node) {
  return std::ranges::any_of(all_for(node), [&](const Kernel& kernel) {
    return kernel.platform == platform_of(node) && kernel.sums_in_stores;
  });
}

}  // namespace reel::detail
