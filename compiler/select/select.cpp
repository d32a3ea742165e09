#include "reel/compiler/select/select.h"

#include <algorithm>

#include "reel/compiler/ir/text.h"
#include "reel/compiler/select/kernel.h"
#include "reel/runtime/launch.h"
#include "reel/runtime/tuner.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

/// The credit that the unfused sequence gets in timing. Timing is on a stream, where its second launch takes about this
/// much longer than in a CUDA graph.
constexpr double launch_milliseconds = 0.001;

PlanPtr build_with(const Kernel& kernel, const Node& node) {
  return kernel.calls_vendor && CompilingAhead::is_on() ? nullptr : kernel.build(node);
}

/// The core and then each store as a map. A result that is not kept goes straight to its store's target if it fits
/// there and overwrites no input, and else through the workspace, as a further operand.
PlanPtr unfused(const Node& node) {
  const std::vector<Use> uses = node.uses();
  std::vector<Use> operands = node.operands;
  std::vector<std::pair<size_t, int64_t>> staged;  // operands, and their offsets in the workspace
  int64_t staged_bytes = 0;
  int64_t own_bytes = 0;
  std::vector<std::shared_ptr<const Plan>> maps;
  for (const Store& store : node.stores) {
    Use& result = operands[store.result];
    const bool is_staged =
        !store.keeps_result && !(node.lies_like_result(store, store.target()) && store.target().is_fresh);
    result.buffer = static_cast<int>(store.result);
    result.base_alignment = is_staged ? 16 : uses[store.result].alignment();
    Port source = Port::over(result);
    if (is_staged) {
      source.buffer = static_cast<int>(uses.size() + staged.size());
      staged.emplace_back(store.result, staged_bytes);
      staged_bytes += round_up(extent(result.layout) * element_size(source.dtype), 256);
    }
    if (!is_staged && !store.keeps_result && store.region.is_copy()) continue;
    Region region = store.region;
    std::ranges::replace_if(region.inputs, [](const Port& port) { return port.kind == Port::Kind::result; }, source);
    for (Port& output : region.outputs) output.is_fresh = true;  // A store makes only one pass.
    maps.push_back(select_plan(Node::of(std::move(region), node.device, {"store"})));
    own_bytes = std::max(own_bytes, maps.back()->workspace_bytes);
  }
  if (CompilingAhead::is_on()) return nullptr;

  const std::shared_ptr<const Plan> core = plan_for(*node.core, operands, node.device);
  const int64_t bytes = staged_bytes + std::max(own_bytes, core->workspace_bytes);
  return make_plan(core->route, bytes, [=, count = uses.size()](const Run& run) {
    auto* const workspace = static_cast<std::byte*>(run.workspace);
    SmallVector<void*, 16> of_core(run.data, run.data + count);
    SmallVector<void*, 16> of_maps = of_core;
    for (const auto& [operand, offset] : staged) of_maps.push_back(of_core[operand] = workspace + offset);
    core->run({of_core.data(), run.arguments, workspace + staged_bytes, run.stream, run.guard});
    for (const std::shared_ptr<const Plan>& map : maps)
      map->run({of_maps.data(), run.arguments, workspace + staged_bytes, run.stream, run.guard});
  });
}

/// A store that only copies costs a kernel next to nothing. One that computes may rule out its best algorithm, and any
/// may rule out the best kernel.
bool may_lose_by_stores(const Node& node, std::span<const Kernel* const> kernels) {
  if (node.stores.empty()) return false;
  Node core = node;
  core.stores.clear();
  return std::ranges::any_of(node.stores, [](const Store& store) { return !store.region.is_copy(); }) ||
         std::ranges::any_of(kernels_for(core), [&](const Kernel* kernel) {
           return kernel->tier == kernels[0]->tier && std::ranges::count(kernels, kernel) == 0;
         });
}

PlanPtr fastest_of(const Node& node, std::span<const Kernel* const> kernels) {
  if (const auto sure = std::ranges::find_if(kernels, &Kernel::is_untimed); sure != kernels.end())
    return build_with(**sure, node);
  const bool times_unfused = may_lose_by_stores(node, kernels);
  if (kernels.size() == 1 && !times_unfused) return build_with(*kernels[0], node);
  const std::vector<Use> uses = node.uses();
  std::string problem = to_text(node);
  std::erase_if(problem, [](char c) { return c >= '0' && c <= '9'; });  // The tuner adds the size classes.
  return fastest_plan(
      {.problem = problem_name(problem, *node.core),
       .operands = uses,
       .device = node.device,
       .count = kernels.size() + (times_unfused ? 1 : 0),
       .build = [&](size_t i) { return i < kernels.size() ? build_with(*kernels[i], node) : unfused(node); },
       .credit_of_last = times_unfused ? launch_milliseconds : 0});
}

}  // namespace

PlanPtr select_plan(const Node& node) {
  const std::vector<const Kernel*> kernels = kernels_for(node);
  for (const Kernel* kernel : kernels) {
    if (PreferredKernel::current == nullptr || kernel->name != PreferredKernel::current->name) continue;
    ++PreferredKernel::current->choices;
    return kernel->build(node);
  }
  for (auto first = kernels.begin(); first != kernels.end();) {
    const auto last =
        std::find_if(first, kernels.end(), [&](const Kernel* kernel) { return kernel->tier != (*first)->tier; });
    if (PlanPtr plan = fastest_of(node, {first, last}); plan || CompilingAhead::is_on()) return plan;
    first = last;
  }
  return node.stores.empty() ? nullptr : unfused(node);
}

}  // namespace reel::detail
