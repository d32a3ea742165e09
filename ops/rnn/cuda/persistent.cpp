#include <algorithm>
#include <climits>

#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/rnn/cuda/persistent_parameters.kernel.h"
#include "reel/ops/rnn/recurrence.h"
#include "reel/ops/rnn/step.kernel.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

// The persistent kernel of a recurrence: what fits, and how it is launched. persistent_product.cuh explains it.
namespace reel::detail::rnn {
namespace {

constexpr int64_t warps = 8;
/// A batch that does not fit is split over several launches. With more than this many, a step is large enough to suit
/// cuBLAS.
constexpr int64_t most_portions = 3;

/// How a recurrence is tiled over the GPU, in PersistentProduct's terms.
struct PersistentTiling {
  int64_t slices;
  int64_t groups;  ///< of each direction
  int64_t tiles;
  int64_t chunks;
  int64_t held;
  int64_t shared_bytes;
};

/// As many groups as there are multiprocessors for, since a step takes longer the more sequences a block has.
std::optional<PersistentTiling> find_tiling(const Spec& spec, int64_t hidden, int64_t batch, DType dtype,
                                            bool is_backward) {
  const cuda::Properties& gpu = cuda::properties();
  const int64_t slices = ceil_div(hidden, 16);
  const int64_t most_groups = gpu.multiprocessors / (spec.directions * slices);
  if (gpu.architecture < 80 || most_groups == 0) return {};
  const int64_t tiles = ceil_div(batch, 8 * most_groups);
  if (tiles > 8) return {};

  const int64_t gates = gate_count(spec.cell);
  const int64_t outputs = is_backward ? 1 : gates;
  const int64_t chunks = ceil_div((is_backward ? gates : 1) * slices * 16 * element_size(dtype), 64);
  // A thread has 255 registers. What else it keeps grows with the tiles, and a held chunk takes 8 for each output.
  const int64_t spare_registers = std::max<int64_t>(0, 112 - 24 * tiles);
  const int64_t held = std::min(ceil_div(chunks, warps), spare_registers / (8 * outputs));
  const int64_t shared_bytes = outputs * (512 * warps * tiles + 1024 * std::max<int64_t>(0, chunks - held * warps));
  if (shared_bytes > gpu.shared_memory_per_block) return {};
  return PersistentTiling{slices, ceil_div(batch, 8 * tiles), tiles, chunks, held, shared_bytes};
}

/// Nothing if the layer does not suit the kernel.
std::optional<PersistentTiling> tiling_for(const Node& node) {
  const auto& call = node.core_as<PersistentRecurrence>();
  const Sizes& sizes = call.sizes;
  const DType dtype = node.operands[1].dtype();
  const bool suits_tensor_cores = is_half(dtype) || (dtype == float32 && gpu::is_tf32_allowed());
  // Loading the weights costs as much as a few single steps.
  const bool is_worthwhile = sizes.steps >= 4 && sizes.steps < INT_MAX / 256 && sizes.batch > 0;
  for (int64_t portions = 1; suits_tensor_cores && is_worthwhile && portions <= most_portions; ++portions) {
    if (const auto tiling =
            find_tiling(call.spec, sizes.hidden, ceil_div(sizes.batch, portions), dtype, call.is_backward))
      return tiling;
  }
  return {};
}

PlanPtr build(const Node& node) {
  const std::optional<PersistentTiling> tiling = tiling_for(node);
  if (!tiling) return nullptr;
  const auto& call = node.core_as<PersistentRecurrence>();
  const cuda::Function<Clip, StepShape, Portion, Views> function(
      {"reel/ops/rnn/cuda/persistent.cuh",
       fmt::format("rnn::persistent<{}, {}, {}, {}, {}, {}>", cuda::type_name(node.operands[1].dtype()),
                   static_cast<int>(call.spec.cell), call.is_backward, tiling->slices, tiling->tiles, tiling->held)});
  const cuda::Grid grid{.blocks = tiling->groups * tiling->slices,
                        .threads = 32 * warps,
                        .blocks_y = static_cast<int>(call.spec.directions),
                        .shared_bytes = tiling->shared_bytes,
                        .cooperative = true};
  Views blank{};
  for (size_t i = 0; i < std::size(blank.all); ++i)
    std::ranges::copy(node.operands[i].strides(), blank.all[i].view.stride);
  const StepShape shape{call.sizes.steps, call.sizes.batch, call.sizes.hidden};
  const int64_t groups = call.spec.directions * tiling->groups;
  const int64_t sequences = tiling->groups * tiling->tiles * 8;
  const int64_t counter_bytes = 128 * groups;
  const int64_t bytes = counter_bytes + groups * 2 * tiling->chunks * tiling->tiles * 512;

  return make_plan("nvrtc", bytes, [=, clip = call.spec.clip](const Run& run) {
    Views views = blank;
    for (size_t i = 0; i < std::size(views.all); ++i) views.all[i].view.data = run.at<char>(i);
    cudaStream_t stream = cuda::stream_of(run);
    Portion portion{0, static_cast<uint32_t*>(run.workspace), static_cast<std::byte*>(run.workspace) + counter_bytes};
    for (; portion.first_sequence < shape.batch; portion.first_sequence += sequences) {
      cuda::check(cudaMemsetAsync(run.workspace, 0, static_cast<size_t>(bytes), stream), "cudaMemsetAsync");
      function.launch(grid, stream, clip, shape, portion, views);
    }
  });
}

const Register<PersistentRecurrence> kernel({.name = "persistent", .platform = Platform::cuda, .build = build});

}  // namespace
}  // namespace reel::detail::rnn
