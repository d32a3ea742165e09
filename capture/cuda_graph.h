#pragma once

#include <memory>
#include <vector>

#include "reel/runtime/primitive.h"

// The GPU's part of a replay. No CUDA header is included, so call these under `if constexpr (with_cuda)`.
namespace reel::detail::capture {

/// A plan with the addresses that it runs on.
struct GraphNode {
  const char* name;
  std::shared_ptr<const Plan> plan;
  std::vector<void*> data;
  std::vector<Argument> arguments;
  void* workspace;
  std::vector<size_t> dependencies;
};

/// One plan that launches all of `nodes` as a CUDA graph, and keeps their plans alive.
PlanPtr make_graph(Device device, std::vector<GraphNode> nodes);

struct ByteCopy {
  void* to;
  const void* from;
  int64_t bytes;
};

/// Makes all the copies and writes `values` to `slots`, as a rule with a single launch.
void exchange_on_gpu(const Run& run, std::span<const ByteCopy> copies, std::span<const int64_t> values, int64_t* slots);

}  // namespace reel::detail::capture
