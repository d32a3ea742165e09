#include "reel/ops/attention/cuda/tiles.h"

#include <algorithm>
#include <cmath>

#include "reel/autograd/views.h"
#include "reel/backend/cuda/tile/setup.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/attention/cuda/primitive.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

// Attention on Hopper for heads of up to 64 elements, with any band, lengths, bias and dropout. With wider heads the
// products weigh more than the exponentials, and cuDNN's backward pass has fewer of them.
namespace reel::detail {
namespace {

using cuda::AttentionProblem;
using Slot = AttentionProblem::Slot;
using enum AttentionProblem::Slot;
using tile::Attention;

DType dtype_of(const AttentionProblem& problem) { return problem.is_bfloat16 ? bfloat16 : float16; }

/// One wgmma of 64 rows, whose left factor is in registers.
std::string multiply_source(DType dtype, int columns) {
  const auto [registers, constraints] = tile::sums_operands(columns);
  const int first = columns / 2;
  return fmt::format(
      R"(template <bool Adds, bool IsTransposed>
static void multiply(float (&sums)[{0}], const uint32_t* a, uint64_t b) {{
asm volatile("wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} {{{3}}}, {{%{0}, %{4}, %{5}, %{6}}}, %{7}, %{8}, 1, 1, %{9};"
: {10} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{{Adds}}), "n"(int{{IsTransposed}}));
}}
)",
      first, columns, dtype == float16 ? "f16" : "bf16", registers, first + 1, first + 2, first + 3, first + 4,
      first + 5, first + 6, constraints);
}

std::string setup_source(const AttentionProblem& problem) {
  const bool is_shared_by_queries = problem.tensors[bias].sizes[2] == 1 && !problem.has(bias_grad);
  const char* const kind = is_shared_by_queries ? "for_each_key" : "for_each_score";
  const DType dtype = dtype_of(problem);
  return fmt::format(
      "struct Setup {{\nusing Element = {};\nstatic constexpr auto bias = tile::Bias::{};\n"
      "static constexpr bool drops = {};\n{}{}}};\n",
      cuda::type_name(dtype), problem.has(bias) ? kind : "none", problem.dropout > 0, multiply_source(dtype, 64),
      multiply_source(dtype, 128));
}

Attention attention_of(const AttentionProblem& problem) {
  const auto [batch, heads, queries, width] = problem.tensors[query].sizes;
  const auto reach = [](int32_t keys) {
    return keys < 0 ? Attention::unlimited : std::min(keys, Attention::unlimited);
  };
  const auto bias_stride = [&](size_t d) {
    return problem.tensors[bias].sizes[d] > 1 ? problem.tensors[bias].strides[d] : 0;
  };
  return {.batch = static_cast<int32_t>(batch),
          .heads = static_cast<int32_t>(heads),
          .group = static_cast<int32_t>(heads / problem.tensors[key].sizes[1]),
          .queries = static_cast<int32_t>(queries),
          .keys = static_cast<int32_t>(problem.tensors[key].sizes[2]),
          .keys_before = reach(problem.keys_before),
          .keys_after = reach(problem.keys_after),
          .align_last = problem.align_last ? 1 : 0,
          .scale = problem.scale,
          .bias_item_stride = bias_stride(0),
          .bias_head_stride = bias_stride(1),
          .least_kept = static_cast<uint32_t>(std::min(std::round(problem.dropout * 0x1p16), 0x1p16 - 1)),
          .kept_scale = 1 / (1 - problem.dropout)};
}

using Maps = std::array<tile::TensorMap, Attention::operands>;

tile::TensorMap map_of(const Run& run, const AttentionProblem& problem, Slot slot, int box_rows) {
  const auto& [sizes, strides] = problem.tensors[slot];
  return tile::map_of(run.data[slot], dtype_of(problem), tile::Heads{sizes, strides}, box_rows);
}

/// One of the three kernels, for one problem.
class AttentionKernel {
 public:
  /// The rows of its results are the resident ones.
  AttentionKernel(const AttentionProblem& problem, const char* pass, tile::AttentionStages stages,
                  std::vector<Slot> results)
      : problem_(problem),
        results_(std::move(results)),
        blank_(attention_of(problem)),
        function_({"reel/ops/attention/cuda/tiles.cuh", fmt::format("tile::attend<tile::{}, Setup>", pass),
                   setup_source(problem)}) {
    const auto [batch, heads, rows, width] = problem.tensors[results_[0]].sizes;
    const int64_t tiles = ceil_div(rows, tile::resident_rows);
    const int64_t multiprocessors = cuda::properties().multiprocessors;
    const bool is_triangular = (problem.keys_before < 0) != (problem.keys_after < 0);
    blank_.pairs_tiles = is_triangular && batch * heads * tiles > multiprocessors ? 1 : 0;
    grid_ = {.blocks = std::min(batch * heads * ceil_div(tiles, 1 + blank_.pairs_tiles), multiprocessors),
             .threads = tile::threads,
             .shared_bytes = stages.shared_bytes(),
             .overlaps = true};
  }

  /// `maps` has those of the inputs.
  void launch(const Run& run, Maps& maps) const {
    Attention attention = blank_;
    attention.query_lengths = static_cast<const int32_t*>(run.data[query_lengths]);
    attention.key_lengths = static_cast<const int32_t*>(run.data[key_lengths]);
    attention.statistics = static_cast<float*>(run.data[statistics]);
    attention.bias = run.data[bias];
    attention.bias_grad = run.data[bias_grad];
    attention.seed = static_cast<const uint64_t*>(run.data[seed]);
    attention.terms = static_cast<tile::QueryTerms*>(run.workspace);
    for (size_t i = 0; i < results_.size(); ++i) maps[Attention::result + i] = map_of(run, problem_, results_[i], 16);
    function_.launch(grid_, cuda::stream_of(run), {maps.data()}, attention);
  }

 private:
  AttentionProblem problem_;
  std::vector<Slot> results_;
  Attention blank_;
  cuda::Function<ArrayArgument<tile::TensorMap>, Attention> function_;
  cuda::Grid grid_;
};

PlanPtr build(const Node& node) {
  const FusedAttention pass = FusedAttention::redirected(node);
  const AttentionProblem& problem = pass.problem();
  std::vector<Slot> inputs{query, key, value};
  std::vector<AttentionKernel> kernels;
  int64_t workspace_bytes = 0;
  if (pass.pass() == cuda::AttentionPass::forward) {
    kernels.push_back({problem, "AttentionForward", tile::forward_stages, {out}});
  } else {
    inputs.insert(inputs.end(), {out, out_grad});
    kernels.push_back({problem, "QueryGradient", tile::backward_stages, {query_grad}});
    kernels.push_back({problem, "KeyValueGradients", tile::backward_stages, {key_grad, value_grad}});
    const auto [batch, heads, queries, width] = problem.tensors[query].sizes;
    workspace_bytes = batch * heads * round_up(queries, tile::resident_rows) / 64 * int64_t{sizeof(tile::QueryTerms)};
  }
  return make_plan("nvrtc", workspace_bytes, [problem, inputs, kernels](const Run& run) {
    Maps maps{};
    std::ranges::transform(inputs, maps.begin(), [&](Slot slot) { return map_of(run, problem, slot, 64); });
    for (const AttentionKernel& kernel : kernels) kernel.launch(run, maps);
  });
}

const Register<FusedAttention> kernel(
    {.name = "tiles",
     .platform = Platform::cuda,
     .is_untimed = true,
     .accepts = [](const Node& node) { return node.core_as<FusedAttention>().problem().is_for_tiles; },
     .accepts_stores = FusedAttention::only_redirects,
     .build = build});

}  // namespace

bool suits_attention_tiles(const AttentionCall& call, tile::Bias bias) {
  const int64_t keys = call.keys();
  const int64_t length = std::max(call.queries(), keys);
  const int64_t heads = call.scores.numel() / call.queries() / keys;
  if (!tile::is_supported() || std::max(call.query.size(-1), call.value.size(-1)) > tile::widest_head ||
      call.heads_of(call.key) != call.heads_of(call.value) || length > Attention::unlimited / 2 ||
      heads * ceil_div(length, tile::resident_rows) >= 1 << 30)
    return false;

  // cuDNN is slow with few keys, and very slow with the bias's gradient, which here has a number for each score.
  constexpr int64_t few_keys = 64;
  constexpr int64_t most_scores = 1 << 30;
  if (bias == tile::Bias::for_each_score &&
      (call.scores.numel() > most_scores || (keys > few_keys && !is_recorded({call.mask}))))
    return false;

  // Where queries see more keys, cuDNN is a few percent faster. In deterministic mode it needs quadratic memory.
  constexpr int64_t most_seen = 2048;
  const int64_t seen = std::min(call.visibility.keys_before, keys / 2) + std::min(call.visibility.keys_after, keys / 2);
  return seen <= most_seen || are_deterministic_algorithms_enabled();
}

}  // namespace reel::detail
