#include "reel/ops/conv/cuda/direct.h"

#include <algorithm>

#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/window/window.h"
#include "reel/runtime/slow_paths.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

constexpr const char* header = "reel/ops/conv/cuda/kernels.cuh";

PlanPtr build(const Node& node) {
  const bool lacks_bfloat16 = node.operands[0].dtype() == bfloat16 && cuda::properties().architecture < 80;
  note_slow_path("convolution",
                 lacks_bfloat16 ? "cuDNN has no bfloat16 on this GPU, so a direct kernel runs; use Autocast(float16)"
                                : "cuDNN has no engine for a problem, so a direct kernel runs");
  return prepare_direct_convolution(node.core_as<Convolution>(), node.operands);
}

const Register<Convolution> direct(
    {.name = "direct", .platform = Platform::cuda, .tier = Tier::fallback, .build = build});

}  // namespace

PlanPtr prepare_direct_convolution(const Convolution& convolution, Uses operands) {
  const cuda::Function<ConvProblem, int64_t, void*, void*, void*, const void*> kernel(
      {header, fmt::format("direct_convolution<{}, {}>", cuda::type_name(operands[0].dtype()),
                           static_cast<int>(convolution.pass()))});
  const ConvProblem problem = convolution.problem(operands);
  const int64_t items = problem.result(convolution.pass()).numel();
  return make_plan("nvrtc", 0, [=](const Run& run) {
    kernel.launch({ceil_div(items, 128), 128}, cuda::stream_of(run), problem, items, run.data[0], run.data[1],
                  run.data[2], run.data[conv_bias_operand]);
  });
}

PlanPtr prepare_bias_addition(const Convolution& convolution, Uses operands) {
  const auto slot = static_cast<size_t>(convolution.pass());
  const Use& result = operands[slot];
  const int64_t count = result.shape().numel();
  const Extent channels = extent_of(result.shape()[1]);
  const Extent inner = extent_of(count / result.shape()[0] / channels.size);
  const bool channels_come_last = convolution.format() != contiguous_format || inner.size == 1;
  const int64_t alignment = std::min(result.alignment(), operands[conv_bias_operand].alignment());
  const int64_t lanes = lanes_for(channels_come_last ? channels.size : inner.size, result.dtype(), alignment);
  const cuda::Function<int64_t, Extent, Extent, void*, const void*> kernel(
      {header, fmt::format("convolution_bias<{}, {}, {}, {}>", cuda::type_name(result.dtype()), index_type_for(count),
                           lanes, channels_come_last)});
  const int64_t items = count / lanes;
  return make_plan("nvrtc", 0, [=](const Run& run) {
    kernel.launch({ceil_div(items, 256), 256}, cuda::stream_of(run), items, inner, channels, run.data[slot],
                  run.data[conv_bias_operand]);
  });
}

}  // namespace reel::detail
