#include <algorithm>

#include "reel/backend/cuda/tile/plan.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/conv/primitive.h"

// A channels-last convolution in a half type, as an implicit product on Hopper: the forward pass, and the gradient of
// the input if the stride is 1. That is a convolution too, with the weight's taps reversed and its channels exchanged.
namespace reel::detail {
namespace {

/// In multiplications. Below it, compiling a kernel is not worth what it could gain on cuDNN.
constexpr double least_work = 1 << 30;

std::optional<tile::Job> job_for(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  const Uses operands = node.operands;
  const ConvPass pass = convolution.pass();
  const DType dtype = operands[0].dtype();
  if (!tile::is_supported() || !is_half(dtype) || convolution.format() != channels_last || convolution.is_folded() ||
      convolution.rules().choice != ConvChoice::timed ||
      (pass != ConvPass::forward && pass != ConvPass::backward_data) || operands[0].shape().size() != 4)
    return {};
  const ConvProblem sizes = convolution.problem(operands);
  const bool is_forward = pass == ConvPass::forward;
  const ConvArray& source = is_forward ? sizes.input : sizes.output;
  const ConvArray& result = sizes.result(pass);
  const double work =
      static_cast<double>(sizes.output.numel()) * static_cast<double>(sizes.weight.size[1] * sizes.weight.volume());
  const auto is_aligned = [](const Use& use) { return !use.defined() || use.alignment() == 16; };
  if (sizes.groups != 1 || work < least_work || source.size[1] % 8 != 0 || source.size[1] < 32 ||
      std::max(source.numel(), result.numel()) > 1 << 30 || !std::ranges::all_of(operands, is_aligned))
    return {};

  tile::Problem problem{.rows = static_cast<int32_t>(result.size[0] * result.volume()),
                        .columns = static_cast<int32_t>(result.size[1]),
                        .depth = static_cast<int32_t>(source.size[1]),
                        .flips_taps = is_forward ? 0 : 1};
  for (const auto& [slide, d] : {std::pair(&problem.down, 1), {&problem.across, 2}}) {
    const int64_t taps = sizes.weight.size[d + 2];
    const int64_t padding = is_forward ? sizes.padding[d] : (taps - 1) * sizes.dilation[d] - sizes.padding[d];
    *slide = {static_cast<int32_t>(result.size[d + 2]), static_cast<int32_t>(taps),
              static_cast<int32_t>(sizes.stride[d]), static_cast<int32_t>(padding),
              static_cast<int32_t>(sizes.dilation[d])};
    if (!tile::can_slide(*slide, source.size[d + 2]) || (!is_forward && slide->stride != 1)) return {};
  }
  std::optional<cuda::Epilogue> epilogue = cuda::Epilogue::of(node, static_cast<size_t>(pass), 1, 8);
  if (!epilogue) return {};

  const int64_t taps = sizes.weight.volume();
  return tile::Job{
      .dtype = dtype,
      .problem = problem,
      .a_operand = static_cast<size_t>(is_forward ? ConvPass::backward_data : ConvPass::forward),
      .a = tile::Images{source.size[0], source.size[3], source.size[4], source.size[1]},
      .b_operand = 1,
      .b = {sizes.weight.size[0], taps * sizes.weight.size[1], sizes.weight.size[1], taps},
      .is_b_transposed = !is_forward,
      .bias_operand = operands[conv_bias_operand].defined() ? std::optional(conv_bias_operand) : std::nullopt,
      .epilogue = std::move(*epilogue)};
}

PlanPtr build(const Node& node) {
  const std::optional<tile::Job> job = job_for(node);
  return job ? tile::prepare(*job, node) : nullptr;
}

const Register<Convolution> kernel({.name = "tiles",
                                    .platform = Platform::cuda,
                                    .accepts = [](const Node& node) { return job_for(node).has_value(); },
                                    .accepts_stores = [](const Node& /*node*/) { return true; },
                                    .build = build});

}  // namespace
}  // namespace reel::detail
