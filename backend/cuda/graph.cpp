#include "reel/backend/cuda/graph.h"

#include <algorithm>
#include <map>
#include <set>

#include "reel/backend/cuda/cudnn.h"
#include "reel/backend/cuda/exchange.cuh"
#include "reel/backend/cuda/function.h"
#include "reel/backend/cuda/graph_memsets.h"
#include "reel/backend/cuda/graph_nodes.h"
#include "reel/backend/cuda/overlap.h"
#include "reel/runtime/per_thread.h"
#include "reel/tensor/layout.h"

namespace reel::detail::cuda {
namespace {

using ExchangeFunction = Function<Exchange>;

/// What each thread keeps for graphs.
struct GraphResources {
  std::map<int, cudaStream_t> streams;               ///< by device
  std::map<int, ExchangeFunction> exchange_kernels;  ///< by architecture
};

/// The compute stream is shared with other threads, so each thread captures on a stream of its own. It is never
/// destroyed, since vendor handles remember it.
cudaStream_t capture_stream(Device device) {
  cudaStream_t& stream = per_thread<GraphResources>().streams[device.index()];
  if (stream == nullptr) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return stream;
}

/// Captures all nodes on one stream, whose capture dependencies are set before each node. Returns the launches of those
/// that are background work.
std::set<cudaGraphNode_t> enqueue(const std::vector<BoundPlan>& nodes, Run run, LaunchOverlap& overlap) {
  cudaStream_t stream = stream_of(run);
  std::vector<GraphNodes> tails(nodes.size());
  const auto wait_for = [&](const std::vector<size_t>& earlier) {
    GraphNodes all;
    for (const size_t i : earlier) all.insert(all.end(), tails[i].begin(), tails[i].end());
    std::sort(all.begin(), all.end());
    all.erase(std::unique(all.begin(), all.end()), all.end());
    check(
        cudaStreamUpdateCaptureDependencies(stream, all.data(), nullptr, all.size(), cudaStreamSetCaptureDependencies),
        "ordering a graph");
    return all;
  };
  std::set<size_t> unawaited;
  std::set<cudaGraphNode_t> background;
  size_t last_root = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const BoundPlan& node = nodes[i];
    // Each further branch that starts a graph delays its launch, so the nodes that wait for nothing form one chain.
    const bool is_root = node.dependencies.empty();
    const GraphNodes awaited = wait_for(is_root && i > 0 ? std::vector{last_root} : node.dependencies);
    if (is_root) last_root = i;
    run.data = node.data.data();
    run.arguments = node.arguments.data();
    run.workspace = node.workspace;
    run.guard.op = node.name;
    overlap.set_constants(node.constants);
    node.plan->run(run);

    const std::span<const cudaGraphNode_t> tail = capture_tail(stream, node.name);
    tails[i].assign(tail.begin(), tail.end());
    for (GraphNodes own = node.is_background ? tails[i] : GraphNodes();
         !own.empty() && !std::ranges::binary_search(awaited, own[0]); own = nodes_before(own[0]))
      background.insert(own[0]);
    for (const size_t earlier : node.dependencies) unawaited.erase(earlier);
    unawaited.insert(i);
  }
  wait_for({unawaited.begin(), unawaited.end()});
  return background;
}

/// The usual priority is the lowest, so all other kernels are raised.
void prefer_all_but(const std::set<cudaGraphNode_t>& background, cudaGraph_t graph) {
  cudaLaunchAttributeValue raised{};
  raised.priority = -1;
  for (cudaGraphNode_t kernel : nodes_of(graph, cudaGraphNodeTypeKernel)) {
    if (!background.contains(kernel))
      check(cudaGraphKernelNodeSetAttribute(kernel, cudaLaunchAttributePriority, &raised), "raising a priority");
  }
}

/// Whether its operands take no more than about ten microseconds to move.
bool is_brief(const BoundPlan& node) { return node.bytes <= 32 << 20; }

class GraphPlan final : public Plan {
 public:
  GraphPlan(Device device, std::vector<BoundPlan> nodes) : Plan("cuda"), nodes_(std::move(nodes)) {
    Run run;
    enter(device, run);
    cudaStream_t stream = capture_stream(device);
    run.stream = stream;
    const bool uses_cudnn =
        std::any_of(nodes_.begin(), nodes_.end(), [](const BoundPlan& node) { return node.plan->route == "cudnn"; });
    if (uses_cudnn) cudnn(stream);  // Changing a handle's stream may allocate.

    cudaGraph_t graph = nullptr;
    LaunchOverlap overlap;
    std::set<cudaGraphNode_t> background;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
    try {
      background = enqueue(nodes_, run, overlap);
    } catch (...) {
      if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
    const std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
    turn_memsets_into_kernels(graph);
    overlap.apply_to(graph, std::ranges::all_of(nodes_, is_brief));
    if (!background.empty()) prefer_all_but(background, graph);
    check(cudaGraphInstantiate(&executable_, graph, background.empty() ? 0 : cudaGraphInstantiateFlagUseNodePriority),
          "cudaGraphInstantiate");
  }

  // A graph that is still running is freed when it ends.
  ~GraphPlan() override { cudaGraphExecDestroy(executable_); }
  GraphPlan(const GraphPlan&) = delete;
  GraphPlan& operator=(const GraphPlan&) = delete;

  void run(const Run& run) const override { check(cudaGraphLaunch(executable_, stream_of(run)), "cudaGraphLaunch"); }

 private:
  std::vector<BoundPlan> nodes_;
  cudaGraphExec_t executable_ = nullptr;
};

const ExchangeFunction& exchange_kernel() {
  std::map<int, ExchangeFunction>& kernels = per_thread<GraphResources>().exchange_kernels;
  const int architecture = properties().architecture;
  if (const auto found = kernels.find(architecture); found != kernels.end()) return found->second;
  return kernels[architecture] = ExchangeFunction({"reel/backend/cuda/exchange.cuh", "exchange_bytes"});
}

}  // namespace

PlanPtr make_graph(Device device, std::vector<BoundPlan> nodes) {
  // Some of cuSOLVER's routines synchronize, and it promises of none that it can be captured.
  if (std::ranges::any_of(nodes, [](const BoundPlan& node) { return node.plan->route == "cusolver"; })) return nullptr;
  return std::make_unique<GraphPlan>(device, std::move(nodes));
}

void exchange(const Run& run, std::span<const ByteCopy> copies, std::span<const int64_t> values, int64_t* slots) {
  while (!copies.empty() || !values.empty()) {
    const size_t copy_count = std::min<size_t>(copies.size(), Exchange::most_copies);
    const size_t value_count = std::min<size_t>(values.size(), Exchange::most_values);
    Exchange batch{.copies = {}, .values = {}, .slots = slots, .value_count = static_cast<int64_t>(value_count)};
    std::copy_n(values.begin(), value_count, batch.values);
    int64_t largest = 1;
    for (size_t i = 0; i < copy_count; ++i) {
      batch.copies[i] = {static_cast<char*>(copies[i].to), static_cast<const char*>(copies[i].from), copies[i].bytes};
      largest = std::max(largest, copies[i].bytes);
    }
    const int64_t blocks =
        std::min<int64_t>(ceil_div(largest, int64_t{256} * 16), int64_t{16} * properties().multiprocessors);
    exchange_kernel().launch({blocks, 256, static_cast<int>(std::max<size_t>(copy_count, 1))}, stream_of(run), batch);
    copies = copies.subspan(copy_count);
    values = values.subspan(value_count);
    slots += value_count;
  }
}

}  // namespace reel::detail::cuda
