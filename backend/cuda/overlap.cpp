#include "reel/backend/cuda/overlap.h"

#include <algorithm>
#include <vector>

#include "reel/backend/cuda/graph_nodes.h"

namespace reel::detail::cuda {

bool LaunchOverlap::may_read_early(const void* address) {
  if (current_ == nullptr || std::ranges::count(current_->constants_, address) == 0) return false;
  return current_->has_early_reads_ = true;
}

void LaunchOverlap::note_launch(cudaStream_t stream, const Grid& grid) {
  if (current_ != nullptr) note_node(capture_tail(stream, "a kernel").front(), grid);
}

void LaunchOverlap::note_node(cudaGraphNode_t kernel, const Grid& grid) {
  if (current_ == nullptr) return;
  const int64_t threads = grid.blocks * grid.blocks_y * grid.threads * grid.threads_y;
  current_->is_small_[kernel] = grid.shared_bytes == 0 && threads <= int64_t{512} * properties().multiprocessors;
}

void LaunchOverlap::apply_to(cudaGraph_t graph, bool are_brief) const {
  if (properties().architecture < 90) return;
  size_t count = 0;
  check(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count), "listing a graph's edges");
  if (count == 0) return;
  std::vector<cudaGraphNode_t> from(count);
  std::vector<cudaGraphNode_t> to(count);
  std::vector<cudaGraphEdgeData> edges(count);
  check(cudaGraphGetEdges(graph, from.data(), to.data(), edges.data(), &count), "listing a graph's edges");
  const cudaGraphEdgeData early{.from_port = cudaGraphKernelNodePortProgrammatic,
                                .to_port = 0,
                                .type = cudaGraphDependencyTypeProgrammatic,
                                .reserved = {}};
  for (size_t i = 0; i < count; ++i) {
    const auto waiting = is_small_.find(to[i]);
    if (waiting == is_small_.end() || !(waiting->second || has_early_reads_ || are_brief)) continue;
    if (type_of(from[i]) != cudaGraphNodeTypeKernel || edges[i].type != cudaGraphDependencyTypeDefault) continue;
    check(cudaGraphRemoveDependencies(graph, &from[i], &to[i], &edges[i], 1), "cudaGraphRemoveDependencies");
    check(cudaGraphAddDependencies(graph, &from[i], &to[i], &early, 1), "cudaGraphAddDependencies");
  }
}

std::span<const cudaGraphNode_t> capture_tail(cudaStream_t stream, const char* name) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* last = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &last, &edges, &count), name);
  if (status != cudaStreamCaptureStatusActive) fail("capture", "{} cannot be part of a CUDA graph", name);
  return {last, count};
}

}  // namespace reel::detail::cuda
