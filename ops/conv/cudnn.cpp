#include <algorithm>
#include <set>

#include "reel/ops/conv/cudnn_backend.h"
#include "reel/ops/conv/primitive.h"
#include "reel/tensor/cuda/tuning.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

using cuda::Backend;
using cuda::EngineConfig;

// Building a plan loads its kernels, so only the head of cuDNN's ranking is timed. Engines that add the bias are the
// same kernels as the plain ones, less a launch, so where they exist few plain ones get a try.
constexpr size_t timed_configs = 10;
constexpr size_t timed_plain_configs_beside_fused = 2;

/// The tensors' ids in a graph: first the operands', in their order.
constexpr int64_t operand_ids[] = {1, 2, 3, 4};
constexpr int64_t unbiased_id = 5;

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
};

/// cuDNN's view of one pass. It has no convolutions in one dimension, so those get a height of 1.
class Route {
 public:
  Route(const Convolution& convolution, Operands operands)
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
    if (adds_bias && !may_fuse_bias()) return found;
    for (EngineConfig& config : cuda::engine_configs(graph(adds_bias), mode)) {
      // Compiling takes about a second in every process, which fusing a bias does not repay.
      if (allows(config) && !(adds_bias && config.compiles_at_run_time))
        found.push_back({std::move(config), adds_bias});
    }
    return found;
  }

  /// Null if the engine cannot be built, or needs too much workspace.
  [[nodiscard]] PlanPtr build(const Candidate& candidate) const {
    Backend plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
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

  [[nodiscard]] PlanPtr first_that_builds(const std::vector<Candidate>& listed) const {
    for (const Candidate& candidate : listed) {
      if (PlanPtr plan = build(candidate)) return plan;
    }
    return nullptr;
  }

  [[nodiscard]] PlanPtr fastest(const std::vector<Candidate>& plain) const {
    const std::vector<Candidate> fused = candidates(CUDNN_HEUR_MODE_A, true);
    std::vector<const Candidate*> listed;
    const auto take = [&](const std::vector<Candidate>& ranked, size_t count) {
      for (size_t i = 0; i < std::min(count, ranked.size()); ++i) listed.push_back(&ranked[i]);
    };
    take(plain, fused.size() < timed_configs ? timed_configs : timed_plain_configs_beside_fused);
    take(fused, timed_configs);
    Key key;
    convolution_.describe(key);
    std::string problem = fmt::format("convolution on cuDNN {}:", cudnnGetVersion());
    for (const int64_t word : key.words) problem += fmt::format(" {}", word);
    return cuda::fastest_plan(problem, operands_, listed.size(), [&](size_t i) { return build(*listed[i]); });
  }

 private:
  // Newer headers deprecate these two in favour of a device description, which older libraries lack.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  static constexpr auto graph_handle = CUDNN_ATTR_OPERATIONGRAPH_HANDLE;
  static constexpr auto plan_handle = CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
#pragma GCC diagnostic pop

  [[nodiscard]] bool allows(const EngineConfig& config) const {
    const ConvRules& rules = convolution_.rules();
    const bool transforms = config.has(CUDNN_NUMERICAL_NOTE_FFT) || config.has(CUDNN_NUMERICAL_NOTE_WINOGRAD);
    return !config.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
           !(config.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) && is_half(dtype_)) &&
           !(config.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) && dtype_ == float32 && !gpu::is_tf32_allowed()) &&
           !(config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && rules.choice == ConvChoice::deterministic) &&
           (rules.allow_fft_and_winograd || !transforms);
  }

  [[nodiscard]] Shape spatial(const int64_t* three) const { return Shape(three + 3 - rank_, three + 3); }

  // The strides come from the format, not from the operand: cuDNN judges the layout by dimensions of size 1 too.
  [[nodiscard]] Backend tensor(const ConvArray& array, int64_t id) const {
    Shape shape{array.size[0], array.size[1]};
    shape.append(array.size + 5 - rank_, array.size + 5);
    const bool is_virtual = id == unbiased_id;
    const int64_t alignment = is_virtual ? 16 : operands_[static_cast<size_t>(id - 1)].alignment();
    return Backend(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             cuda::cudnn_type(is_virtual ? math_dtype(dtype_) : dtype_))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides_for("convolution", shape, convolution_.format()))
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finalize();
  }

  [[nodiscard]] Backend convolve_into(const Backend& output) const {
    Backend window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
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
    return Backend(names.operation)
        .set(names.input, tensor(problem_.input, operand_ids[0]))
        .set(names.weight, tensor(problem_.weight, operand_ids[1]))
        .set(names.output, output)
        .set(names.convolution, window)
        .set_array(names.alpha, scale_type, 1, cuda::one(dtype_))
        .set_array(names.beta, scale_type, 1, cuda::zero(dtype_))
        .finalize();
  }

  [[nodiscard]] Backend add_bias_to(const Backend& unbiased) const {
    Backend addition(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    addition.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_ADD)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .finalize();
    return Backend(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, addition)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, unbiased)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, tensor({{1, problem_.output.size[1], 1, 1, 1}, {}}, operand_ids[3]))
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, tensor(problem_.output, operand_ids[2]))
        .finalize();
  }

  [[nodiscard]] Backend graph(bool adds_bias) const {
    const Backend output = tensor(problem_.output, adds_bias ? unbiased_id : operand_ids[2]);
    std::vector<Backend> operations{convolve_into(output)};
    if (adds_bias) operations.push_back(add_bias_to(output));
    return Backend(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
        .set(graph_handle, CUDNN_TYPE_HANDLE, cuda::cudnn())
        .finalize();
  }

  const Convolution& convolution_;
  Operands operands_;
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

}  // namespace

PlanPtr Convolution::prepare_cuda(Operands operands) const {
  PlanPtr plan;
  if (gpu::is_available() && has_forward_shapes(problem(operands))) {
    const Route route(*this, operands);
    const std::vector<Candidate> plain = route.candidates(CUDNN_HEUR_MODE_A);
    if (rules_.choice == ConvChoice::timed) plan = route.fastest(plain);
    if (!plan) plan = route.first_that_builds(plain);
    if (!plan) plan = route.first_that_builds(route.candidates(CUDNN_HEUR_MODE_FALLBACK));
  }
  return plan ? std::move(plan) : prepare_direct_convolution(*this, operands);
}

void Convolution::list_candidates(Operands operands, std::vector<gpu::ConvCandidate>& candidates) const {
  cuda::activate(operands[0].device());
  const Route route(*this, operands);
  std::set<std::string> seen;
  const auto list = [&](cudnnBackendHeurMode_t mode, bool adds_bias) {
    for (const Candidate& candidate : route.candidates(mode, adds_bias)) {
      const EngineConfig& config = candidate.config;
      const std::string name = config.name() + (adds_bias ? ", with the bias" : "");
      const PlanPtr plan = seen.insert(name).second ? route.build(candidate) : nullptr;
      if (!plan) continue;
      candidates.push_back({route.attributes().name, name, cuda::time_plan(*plan, operands), plan->workspace_bytes,
                            !config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
                            config.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
                            config.has(CUDNN_NUMERICAL_NOTE_FFT) || config.has(CUDNN_NUMERICAL_NOTE_WINOGRAD)});
    }
  };
  list(CUDNN_HEUR_MODE_A, false);
  list(CUDNN_HEUR_MODE_A, true);
  list(CUDNN_HEUR_MODE_FALLBACK, false);
}

}  // namespace reel::detail
