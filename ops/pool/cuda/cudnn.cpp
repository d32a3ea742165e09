// The graph API has no backward pass for pooling that gives PyTorch's results, so this uses the classic calls.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include "reel/backend/cuda/cudnn.h"

#include <algorithm>

#include "reel/compiler/select/kernel.h"
#include "reel/ops/pool/primitive.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

using PoolingDescriptor =
    cuda::Descriptor<cudnnPoolingDescriptor_t, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor>;

/// cuDNN pools in two or three dimensions.
int rank_of(const Pool& pool) { return pool.window.rank == 3 ? 3 : 2; }

PoolingDescriptor describe_window(const Pool& pool) {
  const PoolWindow& window = pool.window;
  cudnnPoolingMode_t mode = CUDNN_POOLING_MAX_DETERMINISTIC;
  if (pool.pass != PoolPass::max)
    mode = window.counts_padding ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                 : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
  const int rank = rank_of(pool);
  const auto narrowed = [&](const int64_t(&values)[3]) { return std::vector<int>(values + 3 - rank, values + 3); };
  PoolingDescriptor descriptor;
  cuda::check(cudnnSetPoolingNdDescriptor(descriptor, mode, CUDNN_PROPAGATE_NAN, rank, narrowed(window.size).data(),
                                          narrowed(window.padding).data(), narrowed(window.stride).data()),
              "cudnnSetPoolingNdDescriptor");
  return descriptor;
}

cuda::TensorDescriptor describe_tensor(const Pool& pool, const Volumes& volumes, DType dtype) {
  const bool planar = volumes.inner == 1;
  Shape shape{planar ? 1 : volumes.outer, planar ? volumes.outer : volumes.inner};
  shape.append(volumes.size.end() - rank_of(pool), volumes.size.end());
  return cuda::describe(shape, strides_for(pool.name(), shape, planar ? contiguous_format : pool.format), dtype);
}

// cuDNN's backward pass of a maximum sends the gradient of a NaN to the wrong element, and loses that of −∞.
bool accepts(const Node& node) {
  const auto& pool = node.core_as<Pool>();
  const PoolWindow& window = pool.window;
  if (pool.pass != PoolPass::max && pool.pass != PoolPass::average && pool.pass != PoolPass::average_backward)
    return false;
  if (window.adaptive || window.divisor != 0) return false;
  if (std::max(node.operands[0].shape().numel(), node.operands[1].shape().numel()) > INT32_MAX) return false;
  const Triple from = pool.input(node.operands).size;
  const Triple to = pool.output(node.operands).size;
  for (size_t d = 0; d < 3; ++d) {
    const int64_t room = from[d] + 2 * window.padding[d] - window.size[d];
    if (window.dilation[d] != 1 || room < 0 || room / window.stride[d] + 1 != to[d]) return false;
  }
  return true;
}

PlanPtr build(const Node& node) {
  const auto& pool = node.core_as<Pool>();
  const Uses operands = node.operands;
  const DType dtype = operands[0].dtype();
  cuda::cudnn();
  // cuDNN gives no codes, and misses a maximum of −∞.
  const Pool correcting(PoolPass::correct_max, pool.window, pool.format);
  const std::shared_ptr<const Plan> correction =
      pool.pass == PoolPass::max ? plan_for(correcting, operands, node.device) : nullptr;
  return make_plan("cudnn", 0,
                   [dtype, correction, pass = pool.pass, window = describe_window(pool),
                    input = describe_tensor(pool, pool.input(operands), dtype),
                    output = describe_tensor(pool, pool.output(operands), dtype)](const Run& run) {
                     cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
                     if (is_backward(pass)) {
                       // An average's backward pass reads neither tensor of the forward pass, so the gradients stand in
                       // for them.
                       cuda::check(
                           cudnnPoolingBackward(handle, window, cuda::one(dtype), output, run.data[0], output,
                                                run.data[0], input, run.data[1], cuda::zero(dtype), input, run.data[1]),
                           "cudnnPoolingBackward");
                       return;
                     }
                     cuda::check(cudnnPoolingForward(handle, window, cuda::one(dtype), input, run.data[0],
                                                     cuda::zero(dtype), output, run.data[1]),
                                 "cudnnPoolingForward");
                     if (correction) correction->run(run);
                   });
}

const Register<Pool> kernel({.name = "cudnn",
                             .platform = Platform::cuda,
                             .tier = Tier::on_request,
                             .calls_vendor = true,
                             .accepts = accepts,
                             .build = build});

}  // namespace
}  // namespace reel::detail
