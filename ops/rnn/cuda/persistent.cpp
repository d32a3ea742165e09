#include <algorithm>
#include <climits>

#include "reel/backend/cuda/function.h"
#include "reel/ops/rnn/recurrence.h"
#include "reel/ops/rnn/step.kernel.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

// Sweeps that keep the recurrent weights on the chip: what fits, and how it is launched. chip_product.cuh has the idea.
namespace reel::detail::rnn {
namespace {

constexpr int64_t warps = 8;
constexpr size_t view_count = 10;
/// A batch that does not fit is swept in portions. With more than these, a step is large enough to suit cuBLAS.
constexpr int64_t most_portions = 3;

/// As in chip_product.cuh.
struct Portion {
  int64_t first_sequence;
  void* counters;
  void* operands;
};

/// How a recurrence is spread over the GPU, in PersistentProduct's terms.
struct Tiling {
  int64_t slices;
  int64_t groups;  ///< of each direction
  int64_t tiles;
  int64_t chunks;
  int64_t held;
  int64_t shared_bytes;
};

/// As many groups as there are multiprocessors for, since a step takes longer the more sequences a block has.
std::optional<Tiling> find_tiling(const Spec& spec, int64_t hidden, int64_t batch, DType dtype, bool back) {
  const cuda::Properties& gpu = cuda::properties();
  const int64_t slices = ceil_div(hidden, 16);
  const int64_t most_groups = gpu.multiprocessors / (spec.directions * slices);
  if (gpu.architecture < 80 || most_groups == 0) return {};
  const int64_t tiles = ceil_div(batch, 8 * most_groups);
  if (tiles > 8) return {};

  const int64_t gates = gate_count(spec.cell);
  const int64_t outputs = back ? 1 : gates;
  const int64_t chunks = ceil_div((back ? gates : 1) * slices * 16 * element_size(dtype), 64);
  // A thread has 255 registers. What else it keeps grows with the tiles, and a held chunk takes 8 for each output.
  const int64_t spare_registers = std::max<int64_t>(0, 112 - 24 * tiles);
  const int64_t held = std::min(ceil_div(chunks, warps), spare_registers / (8 * outputs));
  const int64_t shared_bytes = outputs * (512 * warps * tiles + 1024 * std::max<int64_t>(0, chunks - held * warps));
  if (shared_bytes > gpu.shared_memory_per_block) return {};
  return Tiling{slices, ceil_div(batch, 8 * tiles), tiles, chunks, held, shared_bytes};
}

/// Its operands are the views of persistent_forward or persistent_backward.
class ChipSweep final : public PrimitiveOf<ChipSweep> {
 public:
  ChipSweep(const Spec& spec, const Sizes& sizes, const Tiling& tiling, bool back)
      : spec_(spec), shape_{sizes.steps, sizes.batch, sizes.hidden}, tiling_(tiling), back_(back) {}

  [[nodiscard]] const char* name() const override { return back_ ? "rnn_sweep_backward" : "rnn_sweep"; }
  void describe(Key& key) const override {
    key << spec_.cell << spec_.clip.min << spec_.clip.max << shape_.width << back_;
  }

  [[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override {
    std::array<View<std::byte>, view_count> blank{};
    for (size_t i = 0; i < view_count; ++i) {
      if (operands[i].defined()) std::ranges::copy(operands[i].strides(), blank[i].stride);
    }
    const cuda::Kernel kernel(name(), source(operands[1].dtype()));
    const cuda::Grid grid{.blocks = tiling_.groups * tiling_.slices,
                          .threads = 32 * warps,
                          .blocks_y = static_cast<int>(spec_.directions),
                          .shared_bytes = tiling_.shared_bytes,
                          .cooperative = true};
    const int64_t groups = spec_.directions * tiling_.groups;
    const int64_t sequences = tiling_.groups * tiling_.tiles * 8;
    const int64_t counter_bytes = 128 * groups;
    const int64_t bytes = counter_bytes + groups * 2 * tiling_.chunks * tiling_.tiles * 512;

    return make_plan("nvrtc", bytes, [=, clip = spec_.clip, shape = shape_](const Run& run) {
      std::array<View<std::byte>, view_count> views = blank;
      for (size_t i = 0; i < view_count; ++i) views[i].data = run.at<std::byte>(i);
      cudaStream_t stream = cuda::stream_of(run);
      Portion portion{0, run.workspace, static_cast<std::byte*>(run.workspace) + counter_bytes};
      for (; portion.first_sequence < shape.batch; portion.first_sequence += sequences) {
        cuda::check(cudaMemsetAsync(run.workspace, 0, static_cast<size_t>(bytes), stream), "cudaMemsetAsync");
        kernel.launch(grid, stream, clip, shape, portion, views);
      }
    });
  }

 private:
  [[nodiscard]] std::string source(DType dtype) const {
    return fmt::format(R"(#include "reel/ops/rnn/cuda/persistent.cuh"
namespace reel::detail::rnn {{
extern "C" __global__ void __launch_bounds__(256, 1)
{0}(Clip clip, StepShape shape, Portion portion, const __grid_constant__ Views views) {{
  const auto& v = views.all;
  persistent_{1}<PersistentProduct<{2}, Cell({3}), {4}, {5}, {6}, {7}>, {2}>(
      clip, shape, portion, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9]);
}}
}})",
                       name(), back_ ? "backward" : "forward", cuda::type_name(dtype), static_cast<int>(spec_.cell),
                       back_, tiling_.slices, tiling_.tiles, tiling_.held);
  }

  Spec spec_;
  StepShape shape_;
  Tiling tiling_;
  bool back_;
};

bool launch_if_it_fits(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence, bool back,
                       const std::array<Operand, view_count>& operands) {
  const DType dtype = recurrence.gates.dtype();
  const bool suits_tensor_cores = is_half(dtype) || (dtype == float32 && gpu::is_tf32_allowed());
  // Loading the weights costs as much as a few single steps.
  const bool is_worthwhile = sizes.steps >= 4 && sizes.steps < INT_MAX / 256 && sizes.batch > 0;
  if (!recurrence.gates.is_cuda() || !suits_tensor_cores || !is_worthwhile || recurrence.weight_hr.defined())
    return false;
  cuda::activate(recurrence.gates.device());
  for (int64_t portions = 1; portions <= most_portions; ++portions) {
    if (const auto tiling = find_tiling(spec, sizes.hidden, ceil_div(sizes.batch, portions), dtype, back)) {
      launch(ChipSweep(spec, sizes, *tiling, back), operands);
      return true;
    }
  }
  return false;
}

}  // namespace

bool sweep_on_chip(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence,
                   const ForwardRecurrence& forward) {
  return launch_if_it_fits(spec, sizes, recurrence, false,
                           {reads(recurrence.lengths), reads(recurrence.weight_hh), updates(recurrence.gates),
                            reads(forward.bias_ih), reads(forward.bias_hh), updates(forward.h), updates(forward.c),
                            writes(forward.output), updates(recurrence.old_h), updates(recurrence.extra)});
}

bool sweep_on_chip(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence,
                   const BackwardRecurrence& backward) {
  return launch_if_it_fits(
      spec, sizes, recurrence, true,
      {reads(recurrence.lengths), reads(recurrence.weight_hh), reads(recurrence.gates), reads(recurrence.old_h),
       reads(recurrence.extra), reads(backward.d_output), updates(backward.dh), updates(backward.dc),
       updates(backward.d_gates), updates(backward.d_hidden_gates)});
}

}  // namespace reel::detail::rnn
