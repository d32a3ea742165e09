#include "reel/backend/cuda/graph_memsets.h"

#include "reel/backend/cuda/function.h"
#include "reel/backend/cuda/graph_nodes.h"
#include "reel/backend/cuda/overlap.h"
#include "reel/tensor/layout.h"

namespace reel::detail::cuda {
namespace {

/// The memset's value, repeated to fill four bytes.
uint32_t pattern_of(const cudaMemsetParams& memset) {
  if (memset.elementSize == 1) return (memset.value & 0xffU) * 0x01010101U;
  return memset.elementSize == 2 ? (memset.value & 0xffffU) * 0x00010001U : memset.value;
}

void replace(cudaGraph_t graph, cudaGraphNode_t node) {
  cudaMemsetParams memset{};
  check(cudaGraphMemsetNodeGetParams(node, &memset), "cudaGraphMemsetNodeGetParams");
  const auto bytes = static_cast<int64_t>(memset.width * memset.elementSize);
  if (memset.height != 1 || bytes == 0) return;

  const Function<void*, int64_t, uint32_t> set_bytes({"reel/backend/cuda/memset.cuh", "set_bytes"});
  const Grid grid{ceil_div(bytes, int64_t{16} * 256), 256};
  cudaGraphNode_t kernel = set_bytes.add_to(graph, nodes_before(node), grid, memset.dst, bytes, pattern_of(memset));
  LaunchOverlap::note_node(kernel, grid);
  for (const cudaGraphNode_t& next : nodes_after(node))
    check(cudaGraphAddDependencies(graph, &kernel, &next, nullptr, 1), "cudaGraphAddDependencies");
  check(cudaGraphDestroyNode(node), "cudaGraphDestroyNode");
}

}  // namespace

void turn_memsets_into_kernels(cudaGraph_t graph) {
  for (cudaGraphNode_t node : nodes_of(graph, cudaGraphNodeTypeMemset)) replace(graph, node);
}

}  // namespace reel::detail::cuda
