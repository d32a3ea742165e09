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
  const Primitive& core = *node.core;
  const auto registered = registry().find(typeid(core));
  if (registered == registry().end()) return found;

  const Platform platform = node.device.is_cpu() ? Platform::cpu : Platform::cuda;
  bool is_requested = false;
  for (const Kernel& kernel : registered->second) {
    if (kernel.platform != platform || !is_enabled(kernel.tier, node.device)) continue;
    if (kernel.accepts != nullptr && !kernel.accepts(node)) continue;
    // Under REEL_KERNELS=vendor, fusing a store must not move the core from the vendor's kernel to reel's.
    if (is_requested && kernel.tier != Tier::on_request && !node.stores.empty()) break;
    is_requested = kernel.tier == Tier::on_request;
    if (node.stores.empty() || (kernel.accepts_stores != nullptr && kernel.accepts_stores(node)))
      found.push_back(&kernel);
  }
  return found;
}

}  // namespace reel::detail
