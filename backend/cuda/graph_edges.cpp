#include "reel/backend/cuda/graph_edges.h"

#include <algorithm>
#include <vector>

namespace reel::detail::cuda {

void DependentLaunches::note(cudaStream_t stream) {
  if (current_ == nullptr || properties().architecture < 90) return;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* last = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &last, &edges, &count), "cudaStreamGetCaptureInfo");
  if (status == cudaStreamCaptureStatusActive && count == 1) current_->nodes_.insert(*last);
}

void DependentLaunches::loosen_edges(cudaGraph_t graph) const {
  size_t count = 0;
  check(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count), "cudaGraphGetEdges");
  if (count == 0 || nodes_.empty() || getenv("NOPDL")) return;
  std::vector<cudaGraphNode_t> from(count);
  std::vector<cudaGraphNode_t> to(count);
  std::vector<cudaGraphEdgeData> data(count);
  check(cudaGraphGetEdges(graph, from.data(), to.data(), data.data(), &count), "cudaGraphGetEdges");
  cudaGraphEdgeData programmatic{};
  programmatic.from_port = cudaGraphKernelNodePortProgrammatic;
  programmatic.type = cudaGraphDependencyTypeProgrammatic;
  for (size_t i = 0; i < count; ++i) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(from[i], &type), "cudaGraphNodeGetType");
    if (!nodes_.contains(to[i]) || type != cudaGraphNodeTypeKernel || data[i].type != cudaGraphDependencyTypeDefault)
      continue;
    if (getenv("PDL1") && std::count(to.begin(), to.end(), to[i]) > 1) continue;
    check(cudaGraphRemoveDependencies(graph, &from[i], &to[i], &data[i], 1), "cudaGraphRemoveDependencies");
    check(cudaGraphAddDependencies(graph, &from[i], &to[i], &programmatic, 1), "cudaGraphAddDependencies");
  }
}

}  // namespace reel::detail::cuda
