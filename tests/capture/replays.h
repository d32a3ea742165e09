#pragma once

#include <reel/reel.h>

#include <algorithm>

#include "reel/capture/tracer.h"
#include "reel/compiler/ir/text.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/compiler/schedule/memory_plan.h"
#include "support/launch_checks.h"
#include "support/testing.h"

namespace reel::testing {

using Results = std::vector<Tensor>;

/// The launches of `body`, which this runs once.
inline detail::Program trace_of(const std::function<Results()>& body) {
  detail::Program program;
  const auto runner = [&](detail::capture::Trace& trace) {
    program = trace.program();
    run_unfused(trace);
  };
  detail::capture::Tracer tracer({}, runner, nullptr);
  TensorList returned = body();
  const TensorList results = tracer.take_results(std::move(returned));
  tracer.finish();
  return program;
}

/// What capture() would replay for `body`.
inline detail::Program program_of(const std::function<Results()>& body, bool fuses = true) {
  detail::Program program = trace_of(body);
  optimize(program, fuses);
  return program;
}

/// The same launches, optimized as if they were a GPU's. That needs no GPU.
inline detail::Program program_for_gpu(const std::function<Results()>& body) {
  detail::Program program = trace_of(body);
  for (detail::Buffer& buffer : program.buffers) buffer.device = Device::cuda();
  for (detail::Node& node : program.nodes) node.device = Device::cuda();
  optimize(program, true);
  return program;
}

/// Checks a replay against an eager call, and returns the program.
inline detail::Program replayed(const std::function<Results()>& body, double tolerance) {
  auto fast = capture(body);
  for (int call = 0; call < 3; ++call) fast();
  const Results replay = fast();
  REQUIRE(fast.replays() == 2);
  const Results eager = body();
  detail::Program program = program_of(body);
  INFO(to_text(program));
  for (size_t i = 0; i < eager.size(); ++i) CHECK_CLOSE(replay[i], eager[i], tolerance);
  if (default_device().is_cpu()) {
    const CompileCheck compiles;
    fast();
  }
  return program;
}

/// How often the passes have run for a captured step.
template <class Step>
int64_t compilations_of(const Captured<Step>& step) {
  const std::string text = step.describe();
  return std::stoll(text.substr(text.find("replays, ") + std::strlen("replays, ")));
}

/// How many stores the nodes with that core have.
template <class Core>
int64_t stores_of(const detail::Program& program) {
  int64_t count = 0;
  for (const detail::Node& node : program.nodes) count += node.is<Core>() ? std::ssize(node.stores) : 0;
  return count;
}

template <class Core>
int64_t count_of(const detail::Program& program) {
  return std::ranges::count_if(program.nodes, &detail::Node::is<Core>);
}

/// With the results in the arena, as on a GPU.
inline int64_t arena_bytes(const detail::Program& program) {
  detail::MemoryPlacement placement{detail::GradientBlocks::of(program), std::vector<bool>(program.buffers.size())};
  for (const detail::Use& result : program.results) placement.is_staged[result.buffer] = true;
  return plan_memory(program, std::vector<int64_t>(program.nodes.size()), placement).arena_bytes.at(0).second;
}

/// `y`, and the gradients of `inputs` for a fixed gradient of it.
inline Results with_gradients(const Tensor& y, const Results& inputs, const Tensor& gradient) {
  Results results = autograd::grad({y}, inputs, {.grad_outputs = {gradient}});
  results.push_back(y);
  return results;
}

}  // namespace reel::testing
