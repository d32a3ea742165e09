#include <algorithm>

#include "reel/backend/cuda/function.h"
#include "reel/ops/conv/primitive.h"
#include "reel/ops/window/window.h"
#include "reel/tensor/layout.h"

namespace reel::detail {

PlanPtr prepare_direct_convolution(const Convolution& convolution, Operands operands) {
  const cuda::Kernel kernel("direct_convolution",
                            fmt::format(R"(
#include "reel/ops/conv/direct.kernel.h"
using namespace reel::detail;
using T = {};
extern "C" __global__ void direct_convolution(ConvProblem problem, int64_t items, T* input, T* weight, T* output,
                                              const T* bias) {{
  const auto item = thread_number<int64_t>();
  if (item < items) DirectConvolution<T>{{input, weight, output, bias}}.compute(ConvPass({}), problem, item);
}})",
                                        cuda::type_name(operands[0].dtype()), static_cast<int>(convolution.pass())));
  const ConvProblem problem = convolution.problem(operands);
  const int64_t items = problem.result(convolution.pass()).numel();
  return make_plan("nvrtc", 0, [=](const Run& run) {
    kernel.launch({ceil_div(items, 128), 128}, cuda::stream_of(run), problem, items, run.data[0], run.data[1],
                  run.data[2], run.data[conv_bias_operand]);
  });
}

PlanPtr prepare_bias_addition(const Convolution& convolution, Operands operands) {
  const auto slot = static_cast<size_t>(convolution.pass());
  const Operand& result = operands[slot];
  const int64_t count = result.shape().numel();
  const Extent channels = extent_of(result.shape()[1]);
  const Extent inner = extent_of(count / result.shape()[0] / channels.size);
  const bool channels_come_last = convolution.format() != contiguous_format || inner.size == 1;
  const int64_t alignment = std::min(result.alignment(), operands[conv_bias_operand].alignment());
  const int64_t lanes = lanes_for(channels_come_last ? channels.size : inner.size, result.dtype(), alignment);
  const cuda::Kernel kernel(
      "conv_bias", fmt::format(R"(
#include "reel/ops/conv/direct.kernel.h"
using namespace reel::detail;
using T = {};
extern "C" __global__ void conv_bias(int64_t items, Extent inner, Extent channels, T* data, const T* bias) {{
  const auto item = thread_number<{}>();
  if (item < items) add_bias<T, {}, {}>(item, inner, channels, data, bias);
}})",
                               cuda::type_name(result.dtype()), index_type_for(count), lanes, channels_come_last));
  const int64_t items = count / lanes;
  return make_plan("nvrtc", 0, [=](const Run& run) {
    kernel.launch({ceil_div(items, 256), 256}, cuda::stream_of(run), items, inner, channels, run.data[slot],
                  run.data[conv_bias_operand]);
  });
}

}  // namespace reel::detail
