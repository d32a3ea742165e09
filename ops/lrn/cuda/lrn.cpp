#include <algorithm>

#include "reel/backend/cuda/cudnn.h"
#include "reel/backend/cuda/function.h"
#include "reel/ops/lrn/primitive.h"
#include "reel/ops/window/cuda/store.h"
#include "reel/ops/window/window.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

PlanPtr prepare_cudnn(const Lrn& lrn, Operands operands) {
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
  return make_plan(
      "cudnn", 0, [dtype, window = std::move(window), tensor = cuda::describe(shape, strides, dtype)](const Run& run) {
        cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
        constexpr cudnnLRNMode_t mode = CUDNN_LRN_CROSS_CHANNEL_DIM1;
        if (run.data[2] == nullptr) {
          cuda::check(cudnnLRNCrossChannelForward(handle, window, mode, cuda::one(dtype), tensor, run.data[0],
                                                  cuda::zero(dtype), tensor, run.data[1]),
                      "cudnnLRNCrossChannelForward");
        } else {
          cuda::check(
              cudnnLRNCrossChannelBackward(handle, window, mode, cuda::one(dtype), tensor, run.data[3], tensor,
                                           run.data[2], tensor, run.data[0], cuda::zero(dtype), tensor, run.data[1]),
              "cudnnLRNCrossChannelBackward");
        }
      });
}

}  // namespace

PlanPtr Lrn::prepare_cuda(Operands operands) const {
  return uses_cudnn ? prepare_cudnn(*this, operands) : prepare_cuda_with({}, operands);
}

PlanPtr Lrn::prepare_cuda_with(const Epilogue& epilogue, Operands operands) const {
  const FinishParameter finish(epilogue);
  const LrnProblem sizes = problem(operands[0].shape());
  const int64_t items = operands[0].shape().numel() / sizes.channels * sizes.runs.size;
  const bool aligned = std::all_of(operands.begin(), operands.end(), [](const Operand& operand) {
    return !operand.defined() || operand.alignment() == 16;
  });
  const bool whole_runs = sizes.inner.size == 1 && sizes.channels % lrn_run == 0 && aligned;
  const char* call =
      operands[2].defined() ? "backward(input, gradient, result, store)" : "forward(input, result, store)";
  const cuda::Kernel kernel(name(), fmt::format(R"(
#include "reel/ops/lrn/lrn.kernel.h"
using namespace reel::detail;
using T = {};
using Int = {};
{}
extern "C" __global__ void {}(LrnProblem problem, int64_t items, const T* __restrict__ input, T* __restrict__ result,
                              const T* __restrict__ gradient, Store store) {{
  const auto item = thread_number<Int>();
  if (item < items) LrnRun<T, Int, {}>(problem, {}, item).{};
}})",
                                                cuda::type_name(operands[0].dtype()), index_type_for(items * lrn_run),
                                                finish.source(), name(), whole_runs, size, call));
  return make_plan("nvrtc", 0, [=](const Run& run) {
    kernel.launch({ceil_div(items, 256), 256}, cuda::stream_of(run), sizes, items, run.data[0], run.data[1],
                  run.data[2], finish.argument(run));
  });
}

}  // namespace reel::detail
