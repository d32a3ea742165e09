// CUB is slow to compile, so only this file sees it, and for two types of key.
#include <cub/device/device_radix_sort.cuh>

#include "reel/ops/order/cuda/cub_sort.h"

namespace reel::detail::cuda {
namespace {

template <class Key>
cudaError_t sort_pairs(RadixSortCall& call) {
  return cub::DeviceRadixSort::SortPairs(call.workspace, call.workspace_bytes, static_cast<const Key*>(call.keys),
                                         static_cast<Key*>(call.sorted_keys), call.order, call.sorted_order, call.count,
                                         0, call.bits, call.stream);
}

}  // namespace

cudaError_t cub_radix_sort(RadixSortCall& call) {
  return call.bits > 32 ? sort_pairs<uint64_t>(call) : sort_pairs<uint32_t>(call);
}

}  // namespace reel::detail::cuda
