#pragma once

#include <vector>

#include "reel/backend/cuda/runtime.h"

// Reading a CUDA graph.
namespace reel::detail::cuda {

using GraphNodes = std::vector<cudaGraphNode_t>;

GraphNodes nodes_of(cudaGraph_t graph, cudaGraphNodeType type);
GraphNodes nodes_before(cudaGraphNode_t node);
GraphNodes nodes_after(cudaGraphNode_t node);
cudaGraphNodeType type_of(cudaGraphNode_t node);

}  // namespace reel::detail::cuda
