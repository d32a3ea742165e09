// The graph API has no backward pass for pooling that gives PyTorch's results, so this uses the classic calls.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include "reel/backend/cuda/cudnn.h"

#include <algorithm>

#include "reel/ops/pool/primitive.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

using PoolingDescriptor =
    cuda::Descriptor<cudnnPoolingDescriptor_t, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor>;

/// Its operands are the source and the target.
class CudnnPool final : public PrimitiveOf<CudnnPool> {
 public:
  explicit CudnnPool(Pool pool) : pool_(std::move(pool)) {}

  [[nodiscard]] const char* name() const override { return pool_.name(); }
  void describe(Key& key) const override { pool_.describe(key); }

  [[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override {
    const DType dtype = operands[0].dtype();
    cuda::cudnn();
    return make_plan(
        "cudnn", 0,
        [dtype, pass = pool_.pass, window = describe_window(), input = describe_tensor(pool_.input(operands), dtype),
         output = describe_tensor(pool_.output(operands), dtype)](const Run& run) {
          cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
          if (!is_backward(pass)) {
            cuda::check(cudnnPoolingForward(handle, window, cuda::one(dtype), input, run.data[0], cuda::zero(dtype),
                                            output, run.data[1]),
                        "cudnnPoolingForward");
            return;
          }
          // An average's backward pass reads neither tensor of the forward pass, so the gradients stand in for them.
          cuda::check(cudnnPoolingBackward(handle, window, cuda::one(dtype), output, run.data[0], output, run.data[0],
                                           input, run.data[1], cuda::zero(dtype), input, run.data[1]),
                      "cudnnPoolingBackward");
        });
  }

 private:
  /// cuDNN pools in two or three dimensions.
  [[nodiscard]] int rank() const { return pool_.window.rank == 3 ? 3 : 2; }

  [[nodiscard]] PoolingDescriptor describe_window() const {
    const PoolWindow& window = pool_.window;
    cudnnPoolingMode_t mode = CUDNN_POOLING_MAX_DETERMINISTIC;
    if (pool_.pass == PoolPass::average || pool_.pass == PoolPass::average_backward) {
      mode = window.counts_padding ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                   : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    }
    const auto narrowed = [&](const int64_t(&values)[3]) { return std::vector<int>(values + 3 - rank(), values + 3); };
    PoolingDescriptor descriptor;
    cuda::check(cudnnSetPoolingNdDescriptor(descriptor, mode, CUDNN_PROPAGATE_NAN, rank(), narrowed(window.size).data(),
                                            narrowed(window.padding).data(), narrowed(window.stride).data()),
                "cudnnSetPoolingNdDescriptor");
    return descriptor;
  }

  [[nodiscard]] cuda::TensorDescriptor describe_tensor(const Volumes& volumes, DType dtype) const {
    const bool planar = volumes.inner == 1;
    Shape shape{planar ? 1 : volumes.outer, planar ? volumes.outer : volumes.inner};
    shape.append(volumes.size.end() - rank(), volumes.size.end());
    return cuda::describe(shape, strides_for(name(), shape, planar ? contiguous_format : pool_.format), dtype);
  }

  Pool pool_;
};

}  // namespace

bool cudnn_can_pool(const PoolWindow& window, const Shape& input, const Shape& output) {
  if (window.adaptive || window.divisor != 0 || input.numel() == 0) return false;
  if (std::max(input.numel(), output.numel()) > INT32_MAX) return false;
  const Triple from = spatial_size(input, window.rank);
  const Triple to = spatial_size(output, window.rank);
  for (size_t d = 0; d < 3; ++d) {
    const int64_t room = from[d] + 2 * window.padding[d] - window.size[d];
    if (window.dilation[d] != 1 || room < 0 || room / window.stride[d] + 1 != to[d]) return false;
  }
  return true;
}

void pool_with_cudnn(const Pool& pool, const Tensor& source, const Tensor& target) {
  launch(CudnnPool(pool), {reads(source), writes(target)});
  if (pool.pass == PoolPass::max)
    launch(Pool(PoolPass::mend_max, pool.window, pool.format), {reads(source), updates(target), {}});
}

}  // namespace reel::detail
