#include "reel/backend/cuda/tile/plan.h"

#include <algorithm>

#include "reel/compiler/select/parts.h"
#include "reel/compiler/select/select.h"
#include "reel/runtime/tuner.h"
#include "reel/tensor/layout.h"

namespace reel::detail::tile {
namespace {

constexpr TileShape persistent_shapes[] = {{2, 128, true},  {1, 256, false}, {2, 160, false},
                                           {1, 192, false}, {1, 160, false}, {2, 96, true},
                                           {1, 128, false}, {2, 64, true},   {2, 32, true}};
constexpr TileShape split_shapes[] = {{2, 160, false, true}, {2, 128, false, true}, {1, 256, false, true},
                                      {2, 96, false, true},  {1, 128, false, true}, {2, 64, false, true},
                                      {1, 64, false, true},  {1, 32, false, true}};
constexpr Transform no_transform{"reel/backend/cuda/tile/product.kernel.h", "tile::NoTransform"};
/// What a thread has for its results and its epilogue.
constexpr int registers = 170;

int64_t multiprocessors() { return cuda::properties().multiprocessors; }

/// The time for one stage of one tile: its products, or its bytes from the L2 cache if those take longer.
int64_t stage_cost(const TileShape& shape) {
  const int64_t multiplying = int64_t{shape.rows()} * shape.columns;
  const int64_t loading = int64_t{64} * (shape.rows() + shape.columns);
  return 3 * std::max(multiplying, loading) + multiplying;
}

/// Times those of `shapes` whose cost is near the least.
PlanPtr fastest_shape(std::vector<TileShape> shapes, const std::function<int64_t(const TileShape&)>& cost,
                      const std::function<PlanPtr(const TileShape&)>& build, std::string_view name, const Node& node) {
  // Each that is timed has to be compiled, which takes most of a second.
  constexpr size_t most_timed = 3;
  constexpr int64_t most_percent = 135;
  if (shapes.empty()) return nullptr;
  std::ranges::stable_sort(shapes, {}, cost);
  const int64_t least = cost(shapes[0]);
  std::erase_if(shapes, [&](const TileShape& shape) { return cost(shape) * 100 > least * most_percent; });
  const std::vector<Use> uses = node.uses();
  return fastest_plan({.problem = problem_name(name, *node.core),
                       .operands = uses,
                       .device = node.device,
                       .count = std::min(shapes.size(), most_timed),
                       .build = [&](size_t i) { return build(shapes[i]); },
                       .label = [&](size_t i) { return fmt::format("{}x{}", shapes[i].bands, shapes[i].columns); }});
}

/// How the persistent kernel deals out its tiles.
struct Tiling {
  Tiling(const Job& job, const TileShape& shape)
      : across(ceil_div(job.factors.problem.columns, shape.columns)),
        tiles(across * round_up(ceil_div(job.factors.problem.rows, shape.rows()), shape.stacked()) *
              job.factors.phases()) {
    const int64_t unit = (shape.keeps_columns(job.epilogue.sums()) ? across : 1) * shape.stacked();
    blocks = std::min(tiles, multiprocessors() / unit * unit);
  }

  int64_t across;
  int64_t tiles;
  int64_t blocks;
};

/// For how many pieces a thread's registers hold the sides. 0 if the epilogue does not fit.
int pieces_at_once(const Job& job, const TileShape& shape) {
  const int64_t size = element_size(job.factors.dtype);
  const auto pieces = static_cast<int>(shape.bands * ceil_div(shape.columns * size, line_bytes));
  const auto results = static_cast<int>(shape.bands * shape.columns * size / 8);
  if (results + job.epilogue.registers(4) > registers) return 0;
  const int spare = job.epilogue.sums() > 0 ? 40 : 0;
  int count = pieces;
  while (count > 1 && results + job.epilogue.registers(4 * count) + spare > registers) --count;
  return static_cast<int>(ceil_div(pieces, ceil_div(pieces, count)));
}

/// Whether a copy of the epilogue for each piece would be slow to fetch and to compile. A short one gains
/// more by loading the sides of many pieces at once.
bool wants_rolling(const Job& job, const TileShape& shape) {
  constexpr int64_t moving_an_element = 5;
  constexpr int64_t most_instructions = 3000;
  return (job.epilogue.instructions() + moving_an_element) * shape.bands * shape.columns / 2 > most_instructions;
}

/// The copy engine is fastest with boxes that start at whole cache lines.
bool wants_repacking(const Factors& factors, const TileShape& shape) {
  constexpr int64_t least_rows = 4096;
  if (!factors.later_terms.empty()) return false;
  const int64_t depth_bytes = factors.problem.depth * element_size(factors.dtype);
  const bool is_astride = factors.is_b_transposed
                              ? shape.columns % 64 != 0 && shape.columns > 64
                              : factors.b.taps > 1 && depth_bytes > line_bytes && depth_bytes % line_bytes != 0;
  return needs_repacking(factors) || (is_astride && factors.problem.rows >= least_rows);
}

/// Of each term.
std::vector<int64_t> depth_bytes(const Factors& factors) {
  std::vector<int64_t> all{factors.problem.depth};
  for (const LaterTerm& term : factors.later_terms) all.push_back(term.a.length);
  for (int64_t& depth : all) depth *= element_size(factors.dtype);
  return all;
}

/// For one tile, if there are no phases.
int64_t stages_of(const Factors& factors) {
  int64_t count = 0;
  for (const int64_t bytes : depth_bytes(factors)) count += ceil_div(bytes, line_bytes);
  return count * factors.problem.down.taps * factors.problem.across.taps;
}

/// Each tap of a convolution ends in a stage of its own, so the zeros of a half-empty one are worth skipping.
bool ends_early(const Factors& factors) {
  const int64_t last_bytes = depth_bytes(factors)[0] % line_bytes;
  return std::holds_alternative<Images>(factors.a) && last_bytes > 0 && last_bytes <= line_bytes / 2;
}

/// So are those of a sum's first terms, if they fill only one step, as an adapter's does.
int64_t short_terms_of(const Factors& factors) {
  const std::vector<int64_t> all = depth_bytes(factors);
  return std::find_if(all.begin(), all.end() - 1, [](int64_t bytes) { return bytes > step_bytes; }) - all.begin();
}

/// The widest tile takes the least energy, but leaves no warpgroup free to store. Given enough stages, its stores fit
/// between them.
bool may_store_late(const Job& job, const TileShape& shape) {
  constexpr int64_t least_stages = 16;
  constexpr int most_registers = 44;
  const int sums = job.epilogue.sums();
  return shape.columns == 256 && is_half(job.factors.dtype) && job.factors.phases() == 1 && !ends_early(job.factors) &&
         stages_of(job.factors) >= least_stages && job.epilogue.registers(2) + 8 * sums <= most_registers &&
         (sums == 0 || 2 * Tiling(job, shape).across <= multiprocessors());
}

/// The room for a block's columns of b, or 0 if they are better loaded with each tile.
int bytes_to_keep(const Job& job, const TileShape& shape) {
  constexpr int least_ring = 5;
  const int64_t needed = stages_of(job.factors) * shape.b_bytes(job.factors.is_b_transposed);
  if (job.epilogue.sums() == 0 && multiprocessors() % Tiling(job, shape).across != 0) return 0;
  // Each size is another kernel to compile.
  for (const int bytes : {72 << 10, 128 << 10}) {
    TileShape keeping = shape;
    keeping.kept_bytes = bytes;
    if (needed <= bytes && keeping.stages(job.factors.is_b_transposed) >= least_ring) return bytes;
  }
  return 0;
}

/// Whether tiles 2i and 2i + 1 lie side by side, and have enough stages to gain by sharing their rows. Convolutions
/// gain nothing by that.
bool pays_to_share_rows(const Job& job, const TileShape& shape) {
  constexpr int64_t least_stages = 6;
  const Tiling tiling(job, shape);
  return std::holds_alternative<Lines>(job.factors.a) && tiling.across % 2 == 0 && tiling.blocks % 2 == 0 &&
         stages_of(job.factors) >= least_stages;
}

/// `shape` with the choices that follow from its sizes.
TileShape completed(const Job& job, TileShape shape) {
  if (job.factors.phases() > 1) return shape;
  if (may_store_late(job, shape)) {
    shape.stores_late = true;
    shape.pairing = Pairing::stacked;
    return shape;
  }
  shape.kept_bytes = bytes_to_keep(job, shape);
  if (pays_to_share_rows(job, shape)) shape.pairing = Pairing::side_by_side;
  return shape;
}

TileKernel compile_persistent(const Job& job, const TileShape& shape) {
  const bool is_rolled = shape.stores_late || wants_rolling(job, shape);
  const int held = std::min(pieces_at_once(job, shape), is_rolled ? 2 : INT32_MAX);
  const Transform transform = job.transform.value_or(no_transform);
  return {job.factors, shape,
          fmt::format("tile::{}tile_product<Setup, Epilogue, {}>", shape.is_paired() ? "paired_" : "", transform.name),
          fmt::format("static constexpr bool has_bias = {}, has_phases = {}, is_rolled = {};\n"
                      "static constexpr int short_terms = {}, last_steps = {}, pieces_at_once = {};",
                      job.bias_operand.has_value(), job.factors.phases() > 1, is_rolled, short_terms_of(job.factors),
                      ends_early(job.factors) ? 2 : 4, held),
          fmt::format("#include \"{}\"\n{}", transform.header, job.epilogue.definition())};
}

PlanPtr persistent_plan(const Job& job, const Node& node, const TileShape& sizes) {
  const PersistentKernel kernel(job, completed(job, sizes), node.is_reversed);
  PlanPtr plan = make_plan("nvrtc", job.epilogue.workspace_bytes(kernel.parts()),
                           [kernel](const Run& run) { kernel.launch(run); });
  return job.epilogue.finish(std::move(plan), node, kernel.parts());
}

/// The product after a copy of b into the workspace, with its depth contiguous and each tap in whole cache lines.
PlanPtr after_repacking(Job job, const Node& node, const TileShape& shape) {
  const Factors given = job.factors;
  const int64_t size = element_size(given.dtype);
  const int64_t padded = round_up(given.problem.depth, line_bytes / size);
  const Shape space{given.problem.columns, given.b.taps, given.problem.depth};
  const Strides from = given.is_b_transposed ? Strides{1, given.b.tap_stride, given.b.stride}
                                             : Strides{given.b.stride, given.b.tap_stride, 1};
  const size_t count = node.uses().size();
  const Region copy = Region::copy(space,
                                   {.buffer = static_cast<int>(given.b_operand),
                                    .dtype = given.dtype,
                                    .strides = port_strides(space, from),
                                    .base_alignment = node.operands[given.b_operand].alignment()},
                                   {.buffer = static_cast<int>(count),
                                    .dtype = given.dtype,
                                    .strides = port_strides(space, {space[1] * padded, padded, 1})});
  const std::shared_ptr<const Plan> repack = select_plan(Node::of(copy, node.device, {"repack"}));
  job.factors.b = {space[0], space[1] * padded, space[2], space[1], padded};
  job.factors.is_b_transposed = false;
  const std::shared_ptr<const Plan> product = persistent_plan(job, node, shape);
  const int64_t offset = round_up(product->workspace_bytes, 256);
  return make_plan("nvrtc", offset + space[0] * space[1] * padded * size, [=, b = given.b_operand](const Run& run) {
    SmallVector<void*, 32> data(run.data, run.data + count);
    data.push_back(static_cast<std::byte*>(run.workspace) + offset);
    repack->run({data.data(), run.arguments, nullptr, run.stream, run.guard});
    data[b] = data.back();
    product->run({data.data(), run.arguments, run.workspace, run.stream, run.guard});
  });
}

/// How the other kernel cuts up its work.
struct Split {
  Split(const Problem& problem, const TileShape& shape)
      : tiles(ceil_div(int64_t{problem.down.taps} * problem.across.taps * ceil_div(problem.rows, 64), 2 * shape.bands) *
              ceil_div(problem.columns, shape.columns)),
        stages(ceil_div(problem.depth, 64)),
        parts(std::min(multiprocessors() / tiles, ceil_div(stages, least_stages))) {}

  /// A part must be worth the sums that it leaves.
  static constexpr int64_t least_stages = 4;
  int64_t tiles;
  int64_t stages;
  int64_t parts;
};

std::vector<TileShape> shapes_that_split(const Problem& problem) {
  std::vector<TileShape> shapes;
  std::ranges::copy_if(split_shapes, std::back_inserter(shapes),
                       [&](const TileShape& shape) { return Split(problem, shape).parts > 0; });
  return shapes;
}

}  // namespace

std::optional<cuda::Epilogue> epilogue_of(const Node& node, size_t result, size_t column_dim) {
  const Use& use = node.operands[result];
  const auto width = static_cast<int>(chunk_bytes / element_size(use.dtype()));
  std::optional<cuda::Epilogue> epilogue =
      cuda::Epilogue::of(node, result, {.column_dim = column_dim, .width = width, .are_paired = true});
  const bool is_too_wide = epilogue && epilogue->sums() > 0 && use.shape()[column_dim] > 64 * multiprocessors();
  return is_too_wide ? std::nullopt : epilogue;
}

bool needs_repacking(const Factors& factors) {
  return (factors.is_b_transposed && factors.dtype == float32) ||
         factors.b.stride * element_size(factors.dtype) % chunk_bytes != 0;
}

PersistentKernel::PersistentKernel(const Job& job, const TileShape& shape, bool is_reversed)
    : job_(job),
      kernel_(compile_persistent(job, shape)),
      tiles_across_(Tiling(job, shape).across),
      blocks_(Tiling(job, shape).blocks),
      is_reversed_(is_reversed) {}

void PersistentKernel::launch(const Run& run, const int32_t* is_wanted) const {
  Problem problem = job_.factors.problem;
  problem.is_reversed = is_reversed_ ? 1 : 0;
  problem.bias = job_.bias_operand ? run.data[*job_.bias_operand] : nullptr;
  problem.is_wanted = is_wanted;
  problem.ports = job_.epilogue.bind(run);
  kernel_.launch(run, blocks_, problem);
}

PlanPtr prepare(const Job& job, const Node& node) {
  std::vector<TileShape> shapes;
  std::ranges::copy_if(persistent_shapes, std::back_inserter(shapes), [&](const TileShape& shape) {
    return pieces_at_once(job, shape) > 0 && Tiling(job, shape).blocks > 0;
  });
  const auto cost = [&](const TileShape& shape) {
    const Tiling tiling(job, shape);
    const bool is_late = may_store_late(job, shape);
    // A product's rows often change from step to step, and each new shape would have to be compiled.
    if (std::holds_alternative<Lines>(job.factors.a)) {
      const int64_t percent = is_late ? 95 : (shape.takes_turns ? 100 : 110);
      return tiling.across * stage_cost(shape) * (int64_t{256} / shape.rows()) * percent;
    }
    return ceil_div(tiling.tiles, tiling.blocks) * stage_cost(shape) * (is_late ? 95 : 100);
  };
  const auto build = [&](const TileShape& shape) {
    return wants_repacking(job.factors, shape) ? after_repacking(job, node, shape) : persistent_plan(job, node, shape);
  };
  const size_t hash = std::hash<std::string>()(job.epilogue.definition());
  return fastest_shape(std::move(shapes), cost, build, fmt::format("tiles {:x}", hash), node);
}

bool can_split(const Factors& factors, const Node& node, size_t result) {
  const auto has_use = [&](const TileShape& shape) { return Split(factors.problem, shape).parts > 1; };
  const std::optional<Region> store = whole_store_of(node, result);
  return store && !store->has_rows() && std::ranges::any_of(split_shapes, has_use);
}

PlanPtr prepare_split(const Factors& factors, const Node& node, size_t result) {
  const auto cost = [&](const TileShape& shape) {
    constexpr int64_t stages_to_join = 12;
    const Split split(factors.problem, shape);
    return (ceil_div(split.stages, split.parts) + stages_to_join) * stage_cost(shape);
  };
  const auto build = [&](const TileShape& shape) {
    const TileKernel kernel(factors, shape, "tile::split_product<Setup>");
    const Split split(factors.problem, shape);
    const int64_t bytes = split.parts * node.operands[result].shape().numel() * element_size(float32);
    PlanPtr plan = make_plan("nvrtc", bytes,
                             [kernel, split, blank = factors.problem, is_reversed = node.is_reversed](const Run& run) {
                               Problem problem = blank;
                               problem.is_reversed = is_reversed ? 1 : 0;
                               problem.ports.sums = static_cast<float*>(run.workspace);
                               kernel.launch(run, split.tiles * split.parts, problem);
                             });
    return then_sum_result(std::move(plan), node, result, split.parts);
  };
  return fastest_shape(shapes_that_split(factors.problem), cost, build, "split tiles", node);
}

}  // namespace reel::detail::tile
