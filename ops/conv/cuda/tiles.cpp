#include <algorithm>

#include "reel/backend/cuda/tile/plan.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/conv/cuda/folded.h"
#include "reel/tensor/settings.h"

// A channels-last convolution in a half type or TF32, as an implicit product on Hopper. The gradient of the input is a
// convolution too, with the weight's taps reversed and its channels exchanged; with a stride it is one for each phase.
namespace reel::detail {
namespace {

/// Below both, compiling a kernel is not worth what it could gain on cuDNN.
constexpr double least_multiplications = 1 << 28;
constexpr int64_t least_elements = 1 << 22;
constexpr int most_phases = 8;

/// A strided data gradient is one convolution for each position modulo the stride.
bool has_phases(const Convolution& convolution, const ConvProblem& sizes) {
  return convolution.pass() == ConvPass::backward_data && sizes.stride[1] * sizes.stride[2] > 1;
}

/// The sizes, if the tile kernels could run the node.
std::optional<ConvProblem> sizes_of(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  const Uses operands = node.operands;
  const DType dtype = operands[0].dtype();
  if (!tile::is_supported() || !(is_half(dtype) || (dtype == float32 && gpu::is_tf32_allowed())) ||
      convolution.format() != channels_last || convolution.rules().choice != ConvChoice::timed ||
      operands[0].shape().size() != 4)
    return {};
  const ConvProblem sizes = convolution.problem(operands);
  const int64_t channels = sizes.input.size[1] | sizes.output.size[1];
  const double multiplications =
      static_cast<double>(sizes.output.numel()) * static_cast<double>(sizes.weight.size[1] * sizes.weight.volume());
  const int64_t elements = std::max(sizes.input.numel(), sizes.output.numel());
  const auto is_aligned = [](const Use& use) { return !use.defined() || use.alignment() == 16; };
  // Without a store, only phases and widths that cuDNN's tiles fit badly are worth compiling for.
  const bool may_gain = !node.stores.empty() || convolution.is_folded() || has_phases(convolution, sizes) ||
                        (channels % 64 != 0 && sizes.weight.volume() > 1);
  if (sizes.groups != 1 || channels * element_size(dtype) % tile::chunk_bytes != 0 || !may_gain || elements > 1 << 30 ||
      (multiplications < least_multiplications && elements < least_elements) ||
      !std::ranges::all_of(operands, is_aligned))
    return {};
  return sizes;
}

/// The window that covers the taps of all phases.
tile::Slide slide_over(const tile::Phases& phases, int64_t size) {
  int first = INT32_MAX;
  int last = 0;
  for (int phase = 0; phase < phases.stride; ++phase) {
    if (phases.count_taps(phase) == 0) continue;
    first = std::min(first, phases.reach(phase) - phases.count_taps(phase) + 1);
    last = std::max(last, phases.reach(phase));
  }
  return {.outputs = static_cast<int32_t>(size / phases.stride), .taps = last - first + 1, .padding = -first};
}

/// The patches of `source` for each pixel of `target`, with the sizes of the product still to be set.
std::optional<tile::Factors> patches_of(const Node& node, const ConvProblem& sizes, bool is_transposed) {
  const ConvArray& source = is_transposed ? sizes.output : sizes.input;
  const ConvArray& target = is_transposed ? sizes.input : sizes.output;
  tile::Problem problem{.flips_taps = is_transposed ? 1 : 0};
  for (const auto& [slide, d] : {std::pair(&problem.down, 1), {&problem.across, 2}}) {
    const int64_t taps = sizes.weight.size[d + 2];
    const int64_t padding = is_transposed ? (taps - 1) * sizes.dilation[d] - sizes.padding[d] : sizes.padding[d];
    *slide = {static_cast<int32_t>(target.size[d + 2]), static_cast<int32_t>(taps),
              static_cast<int32_t>(sizes.stride[d]), static_cast<int32_t>(padding),
              static_cast<int32_t>(sizes.dilation[d])};
    if (has_phases(node.core_as<Convolution>(), sizes)) {
      if (slide->dilation != 1 || slide->outputs % slide->stride != 0 || slide->stride > most_phases) return {};
      tile::Phases& phases = d == 1 ? problem.phases_down : problem.phases_across;
      phases = {slide->stride, slide->taps, static_cast<int32_t>(sizes.padding[d])};
      *slide = slide_over(phases, slide->outputs);
    }
    if (!tile::can_slide(*slide, source.size[d + 2])) return {};
  }
  tile::Images images{source.size[0], source.size[3], source.size[4], source.size[1]};
  const DType dtype = node.operands[0].dtype();
  const int64_t row = sizes.weight.volume() * sizes.weight.size[1];
  tile::Lines weight{sizes.weight.size[0], row, sizes.weight.size[1], sizes.weight.volume()};
  // Few channels would leave most of each stage empty. Without padding, the taps across are one run in memory.
  if (const tile::Slide across = problem.across; !is_transposed && across.padding == 0 && across.dilation == 1 &&
                                                 images.channels * element_size(dtype) < tile::line_bytes) {
    images.width -= across.taps - 1;
    images.channels *= across.taps;
    weight = {weight.count, row, images.channels, problem.down.taps};
    problem.across.taps = 1;
  }
  return tile::Factors{.dtype = dtype,
                       .problem = problem,
                       .a_operand = static_cast<size_t>(is_transposed ? ConvPass::forward : ConvPass::backward_data),
                       .a = images,
                       .b_operand = 1,
                       .b = weight,
                       .is_b_transposed = is_transposed};
}

std::optional<tile::Job> job_for(const Node& node) {
  const ConvPass pass = node.core_as<Convolution>().pass();
  const std::optional<ConvProblem> sizes = pass != ConvPass::backward_filter ? sizes_of(node) : std::nullopt;
  std::optional<tile::Factors> factors = sizes ? patches_of(node, *sizes, pass != ConvPass::forward) : std::nullopt;
  std::optional<cuda::Epilogue> epilogue =
      factors ? tile::epilogue_of(node, static_cast<size_t>(pass), 1) : std::nullopt;
  if (!epilogue) return {};
  const ConvArray& result = sizes->result(pass);
  factors->problem.rows = static_cast<int32_t>(result.size[0] * result.volume() / factors->phases());
  factors->problem.columns = static_cast<int32_t>(result.size[1]);
  factors->problem.depth = static_cast<int32_t>(std::get<tile::Images>(factors->a).channels);
  return tile::Job{*factors,
                   node.operands[conv_bias_operand].defined() ? std::optional(conv_bias_operand) : std::nullopt,
                   std::move(*epilogue)};
}

/// The weight's gradient is the product of the input's patches and the output's gradient, summed over the pixels.
std::optional<tile::Factors> weight_factors_for(const Node& node) {
  const bool is_for_weight =
      node.core_as<Convolution>().pass() == ConvPass::backward_filter && is_half(node.operands[0].dtype());
  const std::optional<ConvProblem> sizes = is_for_weight ? sizes_of(node) : std::nullopt;
  std::optional<tile::Factors> factors = sizes ? patches_of(node, *sizes, false) : std::nullopt;
  if (!factors) return {};
  const int64_t pixels = sizes->output.size[0] * sizes->output.volume();
  const int64_t filters = sizes->output.size[1];
  factors->problem.rows = static_cast<int32_t>(std::get<tile::Images>(factors->a).channels);
  factors->problem.columns = static_cast<int32_t>(filters);
  factors->problem.depth = static_cast<int32_t>(pixels);
  factors->b_operand = static_cast<size_t>(ConvPass::forward);
  factors->b = {pixels, filters, filters};
  factors->is_b_transposed = true;
  return tile::can_split(*factors, node, 1) ? factors : std::nullopt;
}

PlanPtr build(const Node& node) {
  if (const std::optional<tile::Job> job = job_for(node)) return tile::prepare(*job, node);
  const std::optional<tile::Factors> factors = weight_factors_for(node);
  return factors ? tile::prepare_split(*factors, node, 1) : nullptr;
}

bool accepts(const Node& node) { return job_for(node) || weight_factors_for(node); }

/// What is left of the node once the channels of its input and weight are folded.
Node folded_node(Node node, const Convolution& folded, const Layout& input, const Layout& weight) {
  node.core = folded.clone();
  node.operands[0] = {0, input};
  node.operands[1] = {1, weight, node.operands[1].access};
  return node;
}

/// An image with few channels, as a network's first layer has. Its weight's gradient is unfolded last, so takes no
/// store.
bool accepts_folded(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  if (!tile::is_supported() || (convolution.pass() != ConvPass::forward && !node.stores.empty())) return false;
  const std::vector<Folding> all = foldings_of(convolution, node.operands);
  return !all.empty() && accepts(folded_node(node, convolution.folded(0), all[0].input.layout, all[0].weight.layout));
}

PlanPtr build_folded(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  return prepare_folded_convolution(convolution, node.uses(), foldings_of(convolution, node.operands)[0],
                                    [&](const Convolution& folded, Uses operands) {
                                      return build(folded_node(node, folded, operands[0].layout, operands[1].layout));
                                    });
}

const Register<Convolution> kernel({.name = "tiles",
                                    .platform = Platform::cuda,
                                    .sums_in_stores = true,
                                    .reverses = true,
                                    .accepts = accepts,
                                    .accepts_stores = [](const Node& /*node*/) { return true; },
                                    .build = build});
const Register<Convolution> folded_kernel({.name = "folded tiles",
                                           .platform = Platform::cuda,
                                           .sums_in_stores = true,
                                           .accepts = accepts_folded,
                                           .accepts_stores = [](const Node& /*node*/) { return true; },
                                           .build = build_folded});

}  // namespace
}  // namespace reel::detail
