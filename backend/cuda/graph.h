#pragma once

#include "reel/runtime/backend.h"

// The GPU's part of a replay. GpuBackend describes both.
namespace reel::detail::cuda {

PlanPtr make_graph(Device device, std::vector<BoundPlan> nodes);
void exchange(const Run& run, std::span<const ByteCopy> copies, std::span<const int64_t> values, int64_t* slots);

}  // namespace reel::detail::cuda
