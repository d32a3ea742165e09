#include "reel/backend/cuda/runtime.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/order/cuda/cub_sort.h"
#include "reel/ops/order/primitive.h"

namespace reel::detail {
namespace {

PlanPtr build(const Node& node) {
  cuda::RadixSortCall sized{.count = static_cast<uint32_t>(node.operands[0].shape().numel()),
                            .bits = node.core_as<RadixSort>().bits};
  cuda::check(cuda::cub_radix_sort(sized), "cub::DeviceRadixSort");
  return make_plan("cuda", static_cast<int64_t>(sized.workspace_bytes), [sized](const Run& run) {
    cuda::RadixSortCall call = sized;
    call.workspace = run.workspace;
    call.keys = run.data[0];
    call.order = run.at<uint32_t>(1);
    call.sorted_keys = run.data[2];
    call.sorted_order = run.at<uint32_t>(3);
    call.stream = cuda::stream_of(run);
    cuda::check(cuda::cub_radix_sort(call), "cub::DeviceRadixSort");
  });
}

const Register<RadixSort> kernel({.name = "cub", .platform = Platform::cuda, .calls_vendor = true, .build = build});

}  // namespace
}  // namespace reel::detail
