#pragma once

#include <reel/reel.h>

#include <algorithm>

#include "reel/capture/recorder.h"
#include "reel/compiler/ir/text.h"
#include "reel/compiler/passes/pipeline.h"
#include "support/launch_checks.h"
#include "support/testing.h"

namespace reel::testing {

using Results = std::vector<Tensor>;

/// The launches of `body`, which this runs once.
inline detail::capture::Trace trace_of(const std::function<Results()>& body) {
  const Results none;
  return detail::capture::trace([&](const Results& /*arguments*/) { return body(); }, detail::capture::Arguments(none));
}

/// What capture() would replay for `body`.
inline detail::Program program_of(const std::function<Results()>& body, bool fuses = true) {
  detail::Program program = trace_of(body).program;
  optimize(program, fuses);
  return program;
}

/// The same launches, optimized as if they were a GPU's. That needs no GPU.
inline detail::Program program_for_gpu(const std::function<Results()>& body) {
  detail::Program program = trace_of(body).program;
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

inline int64_t arena_bytes(const detail::Program& program, const detail::GradientBlocks& gradients = {}) {
  return plan_memory(program, std::vector<int64_t>(program.nodes.size()), gradients).arena_bytes.at(0).second;
}

/// `y`, and the gradients of `inputs` for a fixed gradient of it.
inline Results with_gradients(const Tensor& y, const Results& inputs, const Tensor& gradient) {
  Results results = autograd::grad({y}, inputs, {.grad_outputs = {gradient}});
  results.push_back(y);
  return results;
}

}  // namespace reel::testing
