#include <algorithm>
#include <set>

#include "reel/backend/cuda/timing.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/conv/cuda/cudnn_graph.h"
#include "reel/ops/conv/cuda/direct.h"
#include "reel/ops/conv/cuda/folded.h"
#include "reel/runtime/tuner.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

using cuda::EngineConfig;
using cuda::GraphDescriptor;

// Building a plan loads its kernels, so only the head of cuDNN's ranking is timed. Engines that fuse the bias run the
// same kernels as the plain ones and save a launch, so where they exist only a few plain ones are timed.
constexpr size_t timed_configs = 10;
constexpr size_t timed_plain_configs_beside_fused = 2;
constexpr size_t timed_configs_when_folded = 5;
/// In multiplications. Below it, folding's two launches cost more than they could gain.
constexpr double least_work_to_fold = 1 << 24;

/// What to make of engines that compile as they are built, which takes up to a second in every process.
enum class Compiling : uint8_t { as_ranked, as_last_resort };

/// The tensors' ids in a graph: first the operands', in their order.
constexpr int64_t operand_ids[] = {1, 2, 3, 4};
constexpr int64_t unbiased_id = 5;
constexpr int64_t unactivated_id = 6;

struct PassAttributes {
  const char* name;
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t input, weight, output, convolution, alpha, beta;
};

constexpr PassAttributes pass_attributes[] = {
    {"backward_data", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {"backward_filter", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {"forward", CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
};

struct Candidate {
  EngineConfig config;
  bool adds_bias;

  [[nodiscard]] std::string name() const { return config.name() + (adds_bias ? ", with the bias" : ""); }
};

std::string tuning_name(std::string_view choice, const Convolution& convolution) {
  cuda::cudnn();  // It checks the installation, without which asking for the version could abort.
  return problem_name(fmt::format("{} on cuDNN {}:", choice, cudnnGetVersion()), convolution);
}

/// cuDNN's view of one pass. It has no convolutions in one dimension, so those get a height of 1.
class CudnnConvolution {
 public:
  CudnnConvolution(const Convolution& convolution, Uses operands)
      : convolution_(convolution),
        operands_(operands),
        problem_(convolution.problem(operands)),
        dtype_(operands[0].dtype()),
        rank_(operands[0].shape().size() == 5 ? 3 : 2) {}

  [[nodiscard]] const PassAttributes& attributes() const {
    return pass_attributes[static_cast<int>(convolution_.pass())];
  }

  /// Whether cuDNN may have engines that add the bias as they write the result.
  [[nodiscard]] bool may_fuse_bias() const {
    return convolution_.pass() == ConvPass::forward && operands_[conv_bias_operand].defined() && dtype_ != float64;
  }

  /// The configs that the rules allow, out of those that `mode` proposes.
  [[nodiscard]] std::vector<Candidate> candidates(cudnnBackendHeurMode_t mode, bool adds_bias = false) const {
    std::vector<Candidate> found;
    if (adds_bias ? !may_fuse_bias() : convolution_.ends_in_relu()) return found;
    for (EngineConfig& config : cuda::engine_configs(graph(adds_bias), mode)) {
      // Fusing a bias does not repay compiling.
      if (allows(config) && !(adds_bias && config.compiles_at_run_time))
        found.push_back({std::move(config), adds_bias});
    }
    return found;
  }

  /// All that the rules allow, the likeliest first. A name may come twice.
  [[nodiscard]] std::vector<Candidate> all_candidates() const {
    std::vector<Candidate> all = candidates(CUDNN_HEUR_MODE_A);
    std::ranges::move(candidates(CUDNN_HEUR_MODE_A, true), std::back_inserter(all));
    std::ranges::move(candidates(CUDNN_HEUR_MODE_FALLBACK), std::back_inserter(all));
    return all;
  }

  /// Null if the engine cannot be built, or needs too much workspace.
  [[nodiscard]] PlanPtr build(const Candidate& candidate) const {
    GraphDescriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.set(plan_handle, CUDNN_TYPE_HANDLE, cuda::cudnn())
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate.config.config);
    if (!plan.finalize().is_accepted()) return nullptr;
    const int64_t workspace = plan.get_integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    if (workspace > convolution_.rules().workspace_limit) return nullptr;

    std::shared_ptr<const Plan> bias;
    if (operands_[conv_bias_operand].defined() && !candidate.adds_bias)
      bias = prepare_bias_addition(convolution_, operands_);
    const std::span ids(operand_ids, candidate.adds_bias ? 4 : 3);
    return make_plan("cudnn", workspace, [plan, ids, bias](const Run& run) {
      cuda::execute_plan(plan, ids, run.data, run);
      if (bias) bias->run(run);
    });
  }

  /// Null if cuDNN has none that serves.
  [[nodiscard]] PlanPtr best(Compiling compiling) const {
    const bool ends_in_relu = convolution_.ends_in_relu();
    std::vector<Candidate> ranked = candidates(CUDNN_HEUR_MODE_A, ends_in_relu);
    const auto untimed = std::ranges::stable_partition(ranked, [&](const Candidate& candidate) {
      return compiling == Compiling::as_ranked || !candidate.config.compiles_at_run_time;
    });
    PlanPtr plan = convolution_.rules().is_timed() ? fastest({ranked.begin(), untimed.begin()}) : nullptr;
    if (!plan) plan = first_that_serves(ranked);
    return plan || ends_in_relu ? std::move(plan) : first_that_serves(candidates(CUDNN_HEUR_MODE_FALLBACK));
  }

 private:
  // Newer headers deprecate these, the handles in favour of a device description that older libraries lack.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  static constexpr auto graph_handle = CUDNN_ATTR_OPERATIONGRAPH_HANDLE;
  static constexpr auto plan_handle = CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
  static constexpr auto nan_propagation = CUDNN_ATTR_POINTWISE_NAN_PROPAGATION;
  static constexpr auto propagate_nan = CUDNN_PROPAGATE_NAN;
#pragma GCC diagnostic pop

  /// cuDNN builds plans for huge tensors that then fail to launch, so those get a trial run.
  [[nodiscard]] bool runs(const Plan& plan) const try {
    const auto is_huge = [](const ConvArray& array) {
      return array.numel() > INT32_MAX || *std::ranges::max_element(array.size) > UINT16_MAX;
    };
    return !(is_huge(problem_.input) || is_huge(problem_.output)) ||
           cuda::Scratch(operands_).milliseconds(plan).has_value();
  } catch (const OutOfMemory&) {
    return true;  // A failure of the real run is an error too.
  }

  [[nodiscard]] PlanPtr first_that_serves(const std::vector<Candidate>& listed) const {
    for (const Candidate& candidate : listed) {
      if (PlanPtr plan = build(candidate); plan && runs(*plan)) return plan;
    }
    return nullptr;
  }

  [[nodiscard]] PlanPtr fastest(std::span<const Candidate> ranked) const {
    const std::vector<Candidate> fused =
        convolution_.ends_in_relu() ? std::vector<Candidate>() : candidates(CUDNN_HEUR_MODE_A, true);
    const size_t most = convolution_.is_folded() ? timed_configs_when_folded : timed_configs;
    std::vector<const Candidate*> listed;
    const auto take = [&](std::span<const Candidate> from, size_t count) {
      for (size_t i = 0; i < std::min(count, from.size()); ++i) listed.push_back(&from[i]);
    };
    take(ranked, fused.size() < most ? most : timed_plain_configs_beside_fused);
    take(fused, most);
    PlanPtr plan = fastest_plan({.problem = tuning_name("convolution", convolution_),
                                 .operands = operands_,
                                 .device = cuda::current_device(),
                                 .count = listed.size(),
                                 .build = [&](size_t i) { return build(*listed[i]); },
                                 .is_always_timed = convolution_.rules().is_deterministic()});
    return plan && runs(*plan) ? std::move(plan) : nullptr;
  }

  /// Engines that PyTorch's users found at fault: its issues 191701 and 189207.
  [[nodiscard]] bool is_known_bad(const EngineConfig& config) const {
    const int architecture = cuda::properties().architecture;
    if (architecture / 10 == 12) return config.engine == 58 || config.engine == 63;
    return architecture == 86 && config.engine == 5 && convolution_.pass() == ConvPass::forward &&
           convolution_.rules().is_deterministic();
  }

  [[nodiscard]] bool allows(const EngineConfig& config) const {
    if (is_known_bad(config)) return false;
    const ConvRules& rules = convolution_.rules();
    const bool transforms = config.has(CUDNN_NUMERICAL_NOTE_FFT) || config.has(CUDNN_NUMERICAL_NOTE_WINOGRAD);
    return !config.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
           !(config.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) && is_half(dtype_)) &&
           !(config.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) && dtype_ == float32 && !gpu::is_tf32_allowed()) &&
           !(config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && rules.is_deterministic()) &&
           (rules.allow_fft_and_winograd || !transforms);
  }

  [[nodiscard]] Shape spatial(const int64_t* three) const { return Shape(three + 3 - rank_, three + 3); }

  // The strides come from the format, not from the operand: cuDNN judges the layout by dimensions of size 1 too.
  [[nodiscard]] GraphDescriptor tensor(const ConvArray& array, int64_t id) const {
    Shape shape{array.size[0], array.size[1]};
    shape.append(array.size + 5 - rank_, array.size + 5);
    const bool is_virtual = id >= unbiased_id;
    const int64_t alignment = is_virtual ? 16 : operands_[static_cast<size_t>(id - 1)].alignment();
    return GraphDescriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             cuda::cudnn_type(is_virtual ? math_dtype(dtype_) : dtype_))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides_for("convolution", shape, convolution_.format()))
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finalize();
  }

  [[nodiscard]] GraphDescriptor convolve_into(const GraphDescriptor& output) const {
    GraphDescriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cuda::cudnn_type(math_dtype(dtype_)))
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, rank_)
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, spatial(problem_.padding))
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, spatial(problem_.padding))
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, spatial(problem_.dilation))
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, spatial(problem_.stride))
        .finalize();
    const PassAttributes& names = attributes();
    const cudnnBackendAttributeType_t scale_type = dtype_ == float64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    return GraphDescriptor(names.operation)
        .set(names.input, tensor(problem_.input, operand_ids[0]))
        .set(names.weight, tensor(problem_.weight, operand_ids[1]))
        .set(names.output, output)
        .set(names.convolution, window)
        .set_array(names.alpha, scale_type, 1, cuda::one(dtype_))
        .set_array(names.beta, scale_type, 1, cuda::zero(dtype_))
        .finalize();
  }

  /// From the tensor with the id `from` to that with the id `to`. It is not finalized.
  [[nodiscard]] GraphDescriptor pointwise(cudnnPointwiseMode_t mode, int64_t from, int64_t to) const {
    GraphDescriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    if (mode == CUDNN_POINTWISE_RELU_FWD) function.set(nan_propagation, CUDNN_TYPE_NAN_PROPOGATION, propagate_nan);
    return GraphDescriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, tensor(problem_.output, from))
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, tensor(problem_.output, to));
  }

  [[nodiscard]] GraphDescriptor graph(bool adds_bias) const {
    std::vector<GraphDescriptor> operations{
        convolve_into(tensor(problem_.output, adds_bias ? unbiased_id : operand_ids[2]))};
    if (adds_bias) {
      const GraphDescriptor bias = tensor({{1, problem_.output.size[1], 1, 1, 1}, {}}, operand_ids[3]);
      const int64_t sum = convolution_.ends_in_relu() ? unactivated_id : operand_ids[2];
      operations.push_back(
          pointwise(CUDNN_POINTWISE_ADD, unbiased_id, sum).set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, bias).finalize());
    }
    if (convolution_.ends_in_relu())
      operations.push_back(pointwise(CUDNN_POINTWISE_RELU_FWD, unactivated_id, operand_ids[2]).finalize());
    return GraphDescriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
        .set(graph_handle, CUDNN_TYPE_HANDLE, cuda::cudnn())
        .finalize();
  }

  const Convolution& convolution_;
  Uses operands_;
  ConvProblem problem_;
  DType dtype_;
  int64_t rank_;
};

/// False for a transposed convolution whose output_padding reaches its stride: no forward pass has those shapes.
bool has_forward_shapes(const ConvProblem& p) {
  for (int d = 0; d < 3; ++d) {
    const int64_t room = p.input.size[d + 2] + 2 * p.padding[d] - (p.weight.size[d + 2] - 1) * p.dilation[d] - 1;
    if (room / p.stride[d] + 1 != p.output.size[d + 2]) return false;
  }
  return true;
}

/// Null if cuDNN cannot serve.
PlanPtr prepare(const Convolution& convolution, Uses operands, Compiling compiling) {
  const ConvProblem sizes = convolution.problem(operands);
  if (!has_forward_shapes(sizes)) return nullptr;
  const double work =
      static_cast<double>(sizes.output.numel()) * static_cast<double>(sizes.weight.size[1] * sizes.weight.volume());
  const bool may_fold = convolution.rules().choice == ConvChoice::timed && work >= least_work_to_fold;
  const std::vector<Folding> foldings = may_fold ? foldings_of(convolution, operands) : std::vector<Folding>();
  const auto prepare_folded = [&](const Convolution& folded, Uses uses) { return prepare(folded, uses, compiling); };
  const auto build = [&](size_t i) {
    return i == 0 ? CudnnConvolution(convolution, operands).best(compiling)
                  : prepare_folded_convolution(convolution, operands, foldings[i - 1], prepare_folded);
  };
  return fastest_plan(
      {tuning_name("folding", convolution), operands, cuda::current_device(), 1 + foldings.size(), build});
}

PlanPtr prepare_pinned(const Convolution& convolution, Uses operands) {
  const CudnnConvolution cudnn(convolution, operands);
  if (has_forward_shapes(convolution.problem(operands))) {
    for (const Candidate& candidate : cudnn.all_candidates()) {
      if (candidate.name() != convolution.pinned()) continue;
      if (PlanPtr plan = cudnn.build(candidate)) return plan;
    }
  }
  fail(convolution.name(),
       "the settings pin {} to \"{}\", which is not on offer for input {} and weight {}; gpu::conv_candidates lists "
       "those that are",
       cudnn.attributes().name, convolution.pinned(), operands[0].shape(), operands[1].shape());
}

bool accepts_stores(const Node& node) {
  if (node.core_as<Convolution>().pinned() != nullptr) return false;
  const Store* store = node.sole_store_of(static_cast<size_t>(ConvPass::forward));
  return store != nullptr && !store->keeps_result && node.lies_like_result(*store, store->target()) &&
         store->region.computes(expr::relu);
}

PlanPtr build(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  const std::vector<Use> operands = node.uses();
  if (convolution.pinned() != nullptr) return prepare_pinned(convolution, operands);
  const bool has_rival = std::ranges::any_of(
      kernels_for(node), [](const Kernel* other) { return other->tier == Tier::preferred && !other->calls_vendor; });
  const Compiling compiling = has_rival ? Compiling::as_last_resort : Compiling::as_ranked;
  if (node.stores.empty()) return prepare(convolution, operands, compiling);
  return fastest_plan(
      {.problem = tuning_name("convolution with ReLU", convolution),
       .operands = operands,
       .device = node.device,
       .count = 1,
       .build = [&](size_t /*only*/) { return prepare(convolution.with_relu(), operands, compiling); },
       .is_sound = [&](const Plan& plan) { return cuda::Scratch(operands).keeps_nan(plan, node.stores[0].result); }});
}

std::vector<gpu::ConvCandidate> list_algorithms(const Convolution& convolution, Operands tensors) {
  cuda::activate(tensors[0].device());
  const std::vector<Use> operands = uses_of(tensors);
  std::vector<gpu::ConvCandidate> candidates;
  const CudnnConvolution cudnn(convolution, operands);
  std::set<std::string> seen;
  for (const Candidate& candidate : cudnn.all_candidates()) {
    const EngineConfig& config = candidate.config;
    const std::string name = candidate.name();
    const PlanPtr plan = seen.insert(name).second ? cudnn.build(candidate) : nullptr;
    if (!plan) continue;
    candidates.push_back({cudnn.attributes().name, name, cuda::Scratch(operands).milliseconds(*plan),
                          plan->workspace_bytes, !config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
                          config.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
                          config.has(CUDNN_NUMERICAL_NOTE_FFT) || config.has(CUDNN_NUMERICAL_NOTE_WINOGRAD)});
  }
  return candidates;
}

const Register<Convolution> kernel({.name = "cudnn",
                                    .platform = Platform::cuda,
                                    .calls_vendor = true,
                                    .accepts_stores = accepts_stores,
                                    .build = build});
const ConvListing::Registration listing(list_conv_algorithms, Tier::preferred, list_algorithms);

}  // namespace
}  // namespace reel::detail
