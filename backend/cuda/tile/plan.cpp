#include "reel/backend/cuda/tile/plan.h"

#include <algorithm>

#include "reel/backend/cuda/function.h"
#include "reel/runtime/tuner.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

namespace reel::detail::tile {
namespace {

/// Each has at most 128 sums in a thread's registers.
constexpr TileShape shapes[] = {{2, 128, true}, {1, 256, false}, {1, 192, false}, {1, 160, false},
                                {2, 96, true},  {2, 64, true},   {2, 32, true}};
/// Each that is timed has to be compiled, which takes most of a second.
constexpr size_t most_timed = 2;

/// By the time that the busiest multiprocessor would take. Narrow tiles read more for each product.
std::vector<TileShape> likeliest_shapes(const Problem& problem) {
  const auto cost = [&](const TileShape& shape) {
    const int64_t tiles = ceil_div(problem.rows, shape.rows()) * ceil_div(problem.columns, shape.columns);
    return ceil_div(tiles, cuda::properties().multiprocessors) * shape.rows() *
           (std::max(shape.columns, 128) * 3 + shape.columns);
  };
  std::vector<TileShape> ranked(std::begin(shapes), std::end(shapes));
  std::ranges::stable_sort(ranked, {}, cost);
  const int64_t best = cost(ranked[0]);
  std::erase_if(ranked, [&](const TileShape& shape) { return cost(shape) * 100 > best * 106; });
  ranked.resize(std::min(ranked.size(), most_timed));
  return ranked;
}

/// One wgmma of 64 rows, which adds to the sums.
std::string multiply_source(const Job& job, int columns) {
  std::string registers;
  std::string constraints;
  for (int i = 0; i < columns / 2; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    constraints += fmt::format(R"({}"+f"(sums[{}]))", i > 0 ? ", " : "", i);
  }
  const bool is_tf32 = job.dtype == float32;
  return fmt::format(
      R"(static void multiply(float (&sums)[{0}], uint64_t a, uint64_t b) {{
asm volatile("wgmma.mma_async.sync.aligned.m64n{1}k{2}.f32.{3}.{3} {{{4}}}, %{0}, %{5}, 1, 1, 1{6};" : {7} : "l"(a), "l"(b));
}})",
      columns / 2, columns, is_tf32 ? 8 : 16, is_tf32 ? "tf32" : (job.dtype == float16 ? "f16" : "bf16"), registers,
      columns / 2 + 1, is_tf32 ? "" : (job.is_b_transposed ? ", 0, 1" : ", 0, 0"), constraints);
}

std::string setup_source(const Job& job, const TileShape& shape) {
  const bool is_convolution = std::holds_alternative<Images>(job.a);
  // Each tap of a convolution ends in a stage of its own, so the zeros of a half-empty one are worth skipping.
  const int64_t last_bytes = job.problem.depth * element_size(job.dtype) % line_bytes;
  const bool ends_early = is_convolution && last_bytes > 0 && last_bytes <= line_bytes / 2;
  return fmt::format(R"(struct Setup {{
using Element = {};
static constexpr tile::TileShape shape{{{}, {}, {}}};
static constexpr bool is_convolution = {}, is_b_transposed = {}, has_bias = {};
static constexpr int last_steps = {};
{}
}};
)",
                     cuda::type_name(job.dtype), shape.bands, shape.columns, shape.takes_turns, is_convolution,
                     job.is_b_transposed, job.bias_operand.has_value(), ends_early ? 2 : 4,
                     multiply_source(job, shape.columns));
}

PlanPtr plan_for(const Job& job, const TileShape& shape, const std::string& epilogue) {
  const cuda::Function<TensorMap, TensorMap, Problem> kernel({"reel/backend/cuda/tile/hopper.cuh",
                                                              "tile::tile_product<Setup, Epilogue>",
                                                              setup_source(job, shape) + epilogue});
  const int64_t tiles = ceil_div(job.problem.rows, shape.rows()) * ceil_div(job.problem.columns, shape.columns);
  const cuda::Grid grid{.blocks = std::min<int64_t>(tiles, cuda::properties().multiprocessors),
                        .threads = threads,
                        .shared_bytes = shape.shared_bytes(job.is_b_transposed)};
  return make_plan("nvrtc", 0, [job, shape, kernel, grid](const Run& run) {
    Problem problem = job.problem;
    problem.bias = job.bias_operand ? run.data[*job.bias_operand] : nullptr;
    problem.ports = job.epilogue.bind(run);
    const void* a = run.data[job.a_operand];
    const auto* images = std::get_if<Images>(&job.a);
    kernel.launch(grid, cuda::stream_of(run),
                  images != nullptr ? map_of(a, job.dtype, *images, problem, shape.rows())
                                    : map_of(a, job.dtype, std::get<Lines>(job.a), shape.rows()),
                  map_of(run.data[job.b_operand], job.dtype, job.b, job.is_b_transposed ? 64 : shape.columns), problem);
  });
}

}  // namespace

bool is_supported() { return cuda::properties().architecture == 90 && gpu::kernels() != "vendor"; }

PlanPtr prepare(const Job& job, const Node& node) {
  const std::vector<TileShape> candidates = likeliest_shapes(job.problem);
  const std::string epilogue = job.epilogue.definition();
  const std::vector<Use> uses = node.uses();
  return fastest_plan(
      {.problem = problem_name(fmt::format("tiles {:x}", std::hash<std::string>()(epilogue)), *node.core),
       .operands = uses,
       .device = node.device,
       .count = candidates.size(),
       .build = [&](size_t i) { return plan_for(job, candidates[i], epilogue); },
       .label = [&](size_t i) { return std::to_string(candidates[i].columns); }});
}

}  // namespace reel::detail::tile
