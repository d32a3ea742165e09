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
/// long; in a CUDA graph that launch takes a third of it.
constexpr double launch_milliseconds = 0.003;

/// The core and then each store as a map. A result that is not kept goes straight to its store's target if it fits
/// there, and else through the workspace.
PlanPtr unfused(const Node& node) {
  const std::vector<Use> uses = node.uses();
  std::vector<Use> operands = node.operands;
  std::vector<std::pair<size_t, int64_t>> staged;  // operands, and their offsets in the workspace
  int64_t staged_bytes = 0;
  std::vector<std::shared_ptr<const Plan>> maps;
  for (const Store& store : node.stores) {
    Use& result = operands[store.result];
    const bool is_staged = !store.keeps_result && !node.lies_like_result(store, store.target());
    result.buffer = static_cast<int>(store.result);
    result.base_alignment = is_staged ? 16 : uses[store.result].alignment();
    Port source = Port::over(result, is_staged ? Port::Kind::workspace : Port::Kind::memory);
    if (is_staged) {
      source.offset = staged_bytes / element_size(source.dtype);
      staged.emplace_back(store.result, staged_bytes);
      staged_bytes += round_up(extent(result.layout) * element_size(source.dtype), 256);
    }
    Region region = store.region;
    std::ranges::replace_if(region.inputs, [](const Port& port) { return port.kind == Port::Kind::result; }, source);
    maps.push_back(select_plan(Node::of(std::move(region), node.device, {"store"})));
  }

  const std::shared_ptr<const Plan> core = plan_for(*node.core, operands, node.device);
  return make_plan(core->route, staged_bytes + core->workspace_bytes, [=, count = operands.size()](const Run& run) {
    auto* const workspace = static_cast<std::byte*>(run.workspace);
    SmallVector<void*, 16> data(run.data, run.data + count);
    for (const auto& [operand, offset] : staged) data[operand] = workspace + offset;
    core->run({data.data(), run.arguments, workspace + staged_bytes, run.stream, run.guard});
    for (const std::shared_ptr<const Plan>& map : maps) map->run(run);
  });
}

PlanPtr fastest_of(const Node& node, std::span<const Kernel* const> kernels) {
  if (const auto sure = std::ranges::find_if(kernels, &Kernel::is_untimed); sure != kernels.end())
    return (*sure)->build(node);
  // A store that only copies costs a kernel next to nothing. One that computes may rule out its best algorithm.
  const bool times_unfused =
      std::ranges::any_of(node.stores, [](const Store& store) { return !store.region.is_copy(); });
  if (kernels.size() == 1 && !times_unfused) return kernels[0]->build(node);
  const std::vector<Use> uses = node.uses();
  std::string problem = to_text(node);
  std::erase_if(problem, [](char c) { return c >= '0' && c <= '9'; });  // The tuner adds the size classes.
  return fastest_plan({.problem = problem_name(problem, *node.core),
                       .operands = uses,
                       .device = node.device,
                       .count = kernels.size() + (times_unfused ? 1 : 0),
                       .build = [&](size_t i) { return i < kernels.size() ? kernels[i]->build(node) : unfused(node); },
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
    if (PlanPtr plan = fastest_of(node, {first, last})) return plan;
    first = last;
  }
  return node.stores.empty() ? nullptr : unfused(node);
}

}  // namespace reel::detail
