#include "reel/backend/cuda/cudnn.h"

#include "reel/compiler/select/kernel.h"
#include "reel/ops/lrn/primitive.h"

namespace reel::detail {
namespace {

/// cuDNN's even window has its extra channel on the other side than PyTorch's, and its batch is a grid's dimension.
bool accepts(const Node& node) {
  const auto& lrn = node.core_as<Lrn>();
  const Use& input = node.operands[0];
  return lrn.size % 2 == 1 && lrn.options.k >= 1e-5 && lrn.options.beta >= 0.01 && input.dtype() != bfloat16 &&
         input.shape().numel() <= INT32_MAX && input.shape()[0] <= UINT16_MAX;
}

PlanPtr build(const Node& node) {
  const auto& lrn = node.core_as<Lrn>();
  const Uses operands = node.operands;
  cuda::cudnn();
  cuda::Descriptor<cudnnLRNDescriptor_t, cudnnCreateLRNDescriptor, cudnnDestroyLRNDescriptor> window;
  cuda::check(cudnnSetLRNDescriptor(window, static_cast<unsigned>(lrn.size), lrn.options.alpha, lrn.options.beta,
                                    lrn.options.k),
              "cudnnSetLRNDescriptor");
  const Shape& given = operands[0].shape();
  const Shape shape{given[0], given[1], given.numel() / given[0] / given[1], 1};
  const Strides strides =
      strides_for(lrn.name(), shape, lrn.format == contiguous_format ? contiguous_format : channels_last);
  const DType dtype = operands[0].dtype();
  // The backward call reads the output, which the op does not save. So that is computed again, into the workspace.
  const bool is_backward = operands[2].defined();
  return make_plan(
      "cudnn", is_backward ? shape.numel() * element_size(dtype) : 0,
      [dtype, is_backward, window = std::move(window), tensor = cuda::describe(shape, strides, dtype)](const Run& run) {
        cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
        constexpr cudnnLRNMode_t mode = CUDNN_LRN_CROSS_CHANNEL_DIM1;
        void* output = is_backward ? run.workspace : run.data[1];
        cuda::check(cudnnLRNCrossChannelForward(handle, window, mode, cuda::one(dtype), tensor, run.data[0],
                                                cuda::zero(dtype), tensor, output),
                    "cudnnLRNCrossChannelForward");
        if (!is_backward) return;
        cuda::check(
            cudnnLRNCrossChannelBackward(handle, window, mode, cuda::one(dtype), tensor, output, tensor, run.data[2],
                                         tensor, run.data[0], cuda::zero(dtype), tensor, run.data[1]),
            "cudnnLRNCrossChannelBackward");
      });
}

const Register<Lrn> kernel({.name = "cudnn",
                            .platform = Platform::cuda,
                            .tier = Tier::on_request,
                            .calls_vendor = true,
                            .accepts = accepts,
                            .build = build});

}  // namespace
}  // namespace reel::detail
