#include "reel/backend/cuda/graph_memsets.h"

#include <vector>

#include "reel/backend/cuda/function.h"
#include "reel/tensor/layout.h"

namespace reel::detail::capture {
namespace {

using cuda::check;
using Nodes = std::vector<cudaGraphNode_t>;

/// Each thread sets 16 bytes.
constexpr const char* memset_source = R"(
extern "C" __global__ void reel_memset(char* to, long bytes, unsigned pattern) {
  const long first = 16 * (long{blockIdx.x} * blockDim.x + threadIdx.x);
  if (first + 16 <= bytes && reinterpret_cast<unsigned long>(to) % 16 == 0) {
    *reinterpret_cast<uint4*>(to + first) = {pattern, pattern, pattern, pattern};
    return;
  }
  for (long i = first; i < first + 16 && i < bytes; ++i) to[i] = static_cast<char>(pattern >> i % 4 * 8);
})";

/// `query(nodes, count)` tells the count if `nodes` is null.
template <class Query>
Nodes listed(const Query& query) {
  size_t count = 0;
  check(query(nullptr, &count), "listing a graph's nodes");
  Nodes nodes(count);
  if (count > 0) check(query(nodes.data(), &count), "listing a graph's nodes");
  return nodes;
}

/// The memset's value, repeated to fill four bytes.
uint32_t pattern_of(const cudaMemsetParams& memset) {
  if (memset.elementSize == 1) return (memset.value & 0xffU) * 0x01010101U;
  return memset.elementSize == 2 ? (memset.value & 0xffffU) * 0x00010001U : memset.value;
}

void replace(cudaGraph_t graph, cudaGraphNode_t node) {
  cudaMemsetParams memset{};
  check(cudaGraphMemsetNodeGetParams(node, &memset), "cudaGraphMemsetNodeGetParams");
  auto bytes = static_cast<int64_t>(memset.width * memset.elementSize);
  if (memset.height != 1 || bytes == 0) return;
  const Nodes before = listed(
      [&](cudaGraphNode_t* to, size_t* count) { return cudaGraphNodeGetDependencies(node, to, nullptr, count); });
  const Nodes after = listed(
      [&](cudaGraphNode_t* to, size_t* count) { return cudaGraphNodeGetDependentNodes(node, to, nullptr, count); });

  constexpr int64_t threads = 256;
  uint32_t pattern = pattern_of(memset);
  void* parameters[] = {static_cast<void*>(&memset.dst), &bytes, &pattern};
  const cudaKernelNodeParams launch{.func = cuda::Kernel("reel_memset", memset_source).handle(),
                                    .gridDim = static_cast<unsigned>(ceil_div(bytes, 16 * threads)),
                                    .blockDim = threads,
                                    .sharedMemBytes = 0,
                                    .kernelParams = parameters,
                                    .extra = nullptr};
  cudaGraphNode_t kernel = nullptr;
  check(cudaGraphAddKernelNode(&kernel, graph, before.data(), before.size(), &launch), "cudaGraphAddKernelNode");
  for (const cudaGraphNode_t& next : after)
    check(cudaGraphAddDependencies(graph, &kernel, &next, nullptr, 1), "cudaGraphAddDependencies");
  check(cudaGraphDestroyNode(node), "cudaGraphDestroyNode");
}

}  // namespace

void turn_memsets_into_kernels(cudaGraph_t graph) {
  for (cudaGraphNode_t node :
       listed([&](cudaGraphNode_t* to, size_t* count) { return cudaGraphGetNodes(graph, to, count); })) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type), "cudaGraphNodeGetType");
    if (type == cudaGraphNodeTypeMemset) replace(graph, node);
  }
}

}  // namespace reel::detail::capture
