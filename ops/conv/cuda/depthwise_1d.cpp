#include "reel/ops/conv/cuda/depthwise_1d.cuh"

#include <algorithm>

#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/compiler/select/parts.h"
#include "reel/ops/conv/primitive.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

// Depthwise convolutions of sequences, as in a Conformer or Mamba.
namespace reel::detail {
namespace {

/// In elements of the input. Below it, compiling a kernel is not worth what it could gain on cuDNN.
constexpr int64_t least_elements = 1 << 20;
/// A shorter sequence leaves most of a warp idle.
constexpr int64_t least_length = 64;
/// The parts of the weights' gradient then take at most a byte for each element of a whole segment.
constexpr int64_t most_taps = 64;
constexpr size_t weight_operand = 1;

bool accepts(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  const Uses operands = node.operands;
  if (gpu::kernels() == "vendor" || math_dtype(operands[0].dtype()) != float32 || operands[0].shape().size() != 3 ||
      convolution.format() != contiguous_format || convolution.is_folded() ||
      convolution.rules().choice != ConvChoice::timed || convolution.pinned() != nullptr)
    return false;
  const ConvProblem sizes = convolution.problem(operands);
  return sizes.groups == sizes.input.size[1] && sizes.groups == sizes.output.size[1] && sizes.stride[2] == 1 &&
         sizes.weight.volume() <= most_taps && std::min(sizes.input.volume(), sizes.output.volume()) >= least_length &&
         sizes.input.numel() >= least_elements &&
         std::max({sizes.input.numel(), sizes.output.numel(), sizes.padding[2], sizes.dilation[2] * most_taps}) <=
             1 << 29;
}

bool accepts_stores(const Node& node) {
  const bool is_for_weight = node.core_as<Convolution>().pass() == ConvPass::backward_filter;
  const std::optional<Region> store = is_for_weight ? whole_store_of(node, weight_operand) : std::nullopt;
  return store && !store->has_rows();
}

PlanPtr build(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  const ConvProblem sizes = convolution.problem(node.operands);
  const bool is_for_input = convolution.pass() == ConvPass::backward_data;
  const bool is_for_weight = convolution.pass() == ConvPass::backward_filter;
  const auto narrow = [](int64_t size) { return static_cast<int32_t>(size); };
  const Depthwise1d blank{.source = nullptr,
                          .factor = nullptr,
                          .bias = nullptr,
                          .result = nullptr,
                          .batch = narrow(sizes.input.size[0]),
                          .channels = narrow(sizes.groups),
                          .source_length = narrow((is_for_input ? sizes.output : sizes.input).volume()),
                          .length = narrow((is_for_input ? sizes.input : sizes.output).volume()),
                          .taps = narrow(sizes.weight.volume()),
                          .first_tap = narrow(is_for_input ? sizes.padding[2] : -sizes.padding[2]),
                          .tap_step = narrow(is_for_input ? -sizes.dilation[2] : sizes.dilation[2])};
  const cuda::Function<Depthwise1d> kernel(
      {"reel/ops/conv/cuda/depthwise_1d.cuh", fmt::format("depthwise_1d{}<{}>", is_for_weight ? "_weight_gradient" : "",
                                                          cuda::type_name(node.operands[0].dtype()))});
  const cuda::Grid grid{
      .blocks = ceil_div(blank.all_warps(), Depthwise1d::warps), .threads = 32 * Depthwise1d::warps, .overlaps = true};
  const int64_t parts = is_for_weight ? sizes.input.size[0] * blank.segments() : 0;
  PlanPtr plan = make_plan("nvrtc", parts * sizes.weight.numel() * element_size(float32), [=](const Run& run) {
    Depthwise1d problem = blank;
    problem.source = run.data[is_for_input ? 2 : 0];
    problem.factor = run.data[is_for_weight ? 2 : weight_operand];
    problem.bias = is_for_weight ? nullptr : run.data[conv_bias_operand];
    problem.result = is_for_weight ? run.workspace : run.data[is_for_input ? 0 : 2];
    kernel.launch(grid, cuda::stream_of(run), problem);
  });
  return is_for_weight ? then_sum_result(std::move(plan), node, weight_operand, parts) : std::move(plan);
}

const Register<Convolution> kernel({.name = "depthwise 1d",
                                    .platform = Platform::cuda,
                                    .accepts = accepts,
                                    .accepts_stores = accepts_stores,
                                    .build = build});

}  // namespace
}  // namespace reel::detail
