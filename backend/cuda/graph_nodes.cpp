#include "reel/backend/cuda/graph_nodes.h"

namespace reel::detail::cuda {
namespace {

/// `query(nodes, count)` tells the count if `nodes` is null.
template <class Query>
GraphNodes listed(const Query& query) {
  size_t count = 0;
  check(query(nullptr, &count), "listing a graph's nodes");
  GraphNodes nodes(count);
  if (count > 0) check(query(nodes.data(), &count), "listing a graph's nodes");
  return nodes;
}

}  // namespace

GraphNodes nodes_of(cudaGraph_t graph, cudaGraphNodeType type) {
  GraphNodes nodes = listed([&](cudaGraphNode_t* to, size_t* count) { return cudaGraphGetNodes(graph, to, count); });
  std::erase_if(nodes, [&](cudaGraphNode_t node) { return type_of(node) != type; });
  return nodes;
}

GraphNodes nodes_before(cudaGraphNode_t node) {
  return listed(
      [&](cudaGraphNode_t* to, size_t* count) { return cudaGraphNodeGetDependencies(node, to, nullptr, count); });
}

GraphNodes nodes_after(cudaGraphNode_t node) {
  return listed(
      [&](cudaGraphNode_t* to, size_t* count) { return cudaGraphNodeGetDependentNodes(node, to, nullptr, count); });
}

cudaGraphNodeType type_of(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type), "cudaGraphNodeGetType");
  return type;
}

}  // namespace reel::detail::cuda
