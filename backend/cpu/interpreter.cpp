#include <algorithm>

#include "reel/backend/cpu/blocks.h"
#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/scratch.h"
#include "reel/compiler/schedule/loop_nest.h"
#include "reel/compiler/select/kernel.h"
#include "reel/tensor/layout.h"

// Runs a loop nest tile by tile. Each term has a block that holds its values for one tile, so the cost of choosing a
// function is shared by hundreds of elements, and intermediate values stay in the cache.
namespace reel::detail::cpu {
namespace {

constexpr int64_t tile_capacity = 512;
constexpr int no_dim = -1;

/// A loop nest with its loops chosen and its space cut into tiles.
struct TiledNest {
  explicit TiledNest(LoopNest arranged);

  LoopNest nest;
  /// The dimensions along which a tile's rows and columns run.
  int row_dim = no_dim;
  int column_dim = 0;
  Shape steps;         ///< a tile's size in each dimension
  Shape counts;        ///< tiles in each dimension
  int64_t groups = 1;  ///< tiles along the outer dimensions
  int64_t tiles_per_row = 1;
  int64_t capacity = 1;

  struct Step {
    BlockFunction function = nullptr;
    Loader load = nullptr;
    Reducer reduce{};
    int64_t block = 0;          ///< offset in the scratch memory
    bool is_broadcast = false;  ///< per row, but read for each element
    bool may_borrow = false;    ///< an input whose block can be the operand's own memory
  };
  std::vector<Step> terms;
  std::vector<Storer> storers;
  std::vector<TermId> invariants;
  int64_t scratch_bytes = 0;

 private:
  void choose_tiles();
  void choose_loops();
};

TiledNest::TiledNest(LoopNest arranged) : nest(std::move(arranged)), steps(nest.rank(), 1) {
  choose_tiles();
  choose_loops();
}

void TiledNest::choose_tiles() {
  const auto last = static_cast<int>(nest.rank()) - 1;
  const auto last_outer = static_cast<int>(nest.outer_rank) - 1;
  // Short rows are vectorised across rows, even if that makes the loads strided.
  const bool is_short = nest.row_length() < 32 && nest.shape[last_outer] > nest.row_length();
  if (last == last_outer) {
    column_dim = last;
    row_dim = last - 1;
  } else if (nest.row_is_inner && !is_short) {
    column_dim = last;
    row_dim = last - 1 > last_outer ? last - 1 : no_dim;
  } else {
    column_dim = last_outer;
    row_dim = last;
  }
  steps[column_dim] = std::clamp<int64_t>(nest.shape[column_dim], 1, tile_capacity);
  if (row_dim != no_dim)
    steps[row_dim] = std::clamp<int64_t>(nest.shape[row_dim], 1, tile_capacity / steps[column_dim]);
  capacity = steps.numel();
  for (size_t d = 0; d < nest.rank(); ++d) {
    counts.push_back(ceil_div(nest.shape[d], steps[d]));
    (d < nest.outer_rank ? groups : tiles_per_row) *= counts.back();
  }
}

void TiledNest::choose_loops() {
  const Graph& graph = nest.graph;
  terms.resize(graph.size());
  for (TermId id = 0; id < graph.size(); ++id) {
    const Term& term = graph[id];
    Step& step = terms[id];
    step.block = scratch_bytes;
    // A reduction's accumulators follow its block.
    scratch_bytes += round_up(capacity * (is_reduction(term.op) ? 3 * 8 : element_size(term.type)), 64);
    if (nest.invariant[id]) invariants.push_back(id);
    if (term.op == Op::input) {
      step.load = loader(nest.port_of(id).dtype);
      step.may_borrow = nest.port_of(id).dtype == term.type && term.type != bool_;
    } else if (is_reduction(term.op)) {
      step.reduce = reducer(graph, id);
    } else if (term.op != Op::constant) {
      step.function = block_function(graph, id);
    }
    if (nest.varies[id] || is_reduction(term.op)) {
      for (const TermId operand : term.operands()) terms[operand].is_broadcast = !nest.varies[operand];
    }
  }
  for (size_t i = 0; i < nest.outputs.size(); ++i) {
    const TermId id = graph.outputs[i];
    storers.push_back(storer(nest.outputs[i].dtype, graph[id].type));
    if (!nest.outputs[i].per_row) terms[id].is_broadcast = !nest.varies[id];
    // An earlier store could overwrite the memory.
    if (nest.outputs.size() > 1) terms[id].may_borrow = false;
  }
  for (Step& step : terms) step.may_borrow = step.may_borrow && !step.is_broadcast;
}

/// One thread's blocks and position.
class Worker {
 public:
  Worker(const TiledNest& tiled, const Run& run)
      : tiled_(tiled), nest_(tiled.nest), run_(run), origin_(nest_.rank(), 0) {
    for (size_t id = 0; id < tiled.terms.size(); ++id)
      values_[id] = blocks_[id] = scratch_.data() + tiled.terms[id].block;
    for (const TermId id : tiled.invariants) {
      compute(id, {1, 1});
      broadcast(id, 1);
    }
  }

  /// Runs one part of one group of rows.
  void run_item(int64_t item) {
    const int64_t part = item % nest_.splits;
    move_to(item / nest_.splits, 0, nest_.outer_rank);
    std::fill(origin_.begin() + nest_.outer_rank, origin_.end(), 0);
    const Tile group = tile_within(nest_.outer_rank);
    for (size_t stage = 0; stage < nest_.row_terms.size(); ++stage) {
      for (const TermId id : nest_.row_terms[stage]) {
        if (nest_.invariant[id]) continue;
        compute(id, group);
        if (tiled_.terms[id].is_broadcast) broadcast(id, group.size());
      }
      if (stage < nest_.loops.size()) run_loop(nest_.loops[stage], part, group.size());
    }
    std::fill(origin_.begin() + nest_.outer_rank, origin_.end(), 0);
    for (size_t i = 0; i < nest_.outputs.size(); ++i) {
      if (nest_.outputs[i].per_row) store(i, group, part > 0 ? part * nest_.rows() : 0);
    }
  }

 private:
  void move_to(int64_t tile, size_t first_dim, size_t end_dim) {
    for (size_t d = end_dim - 1; d > first_dim; --d) {
      origin_[d] = tile % tiled_.counts[d] * tiled_.steps[d];
      tile /= tiled_.counts[d];
    }
    origin_[first_dim] = tile * tiled_.steps[first_dim];
  }

  /// The tile at the origin, as far as it extends in the first `dims` dimensions.
  [[nodiscard]] Tile tile_within(size_t dims) const {
    const auto length = [&](int d) {
      return d == no_dim || d >= static_cast<int>(dims) ? 1 : std::min(tiled_.steps[d], nest_.shape[d] - origin_[d]);
    };
    return {length(tiled_.row_dim), length(tiled_.column_dim)};
  }

  [[nodiscard]] int64_t offset_in(const Port& port) const {
    int64_t offset = 0;
    for (size_t d = 0; d < origin_.size(); ++d) offset += origin_[d] * port.strides[d];
    return offset;
  }

  [[nodiscard]] TileStrides strides_in(const Port& port) const {
    return {tiled_.row_dim == no_dim ? 0 : port.strides[tiled_.row_dim], port.strides[tiled_.column_dim]};
  }

  /// Joins the rows of a tile that follow each other in memory.
  static Tile flattened(Tile tile, TileStrides strides) {
    return strides.row == strides.column * tile.columns ? Tile{1, tile.size()} : tile;
  }

  void set(TermId id, Scalar value) {
    dispatch_math(nest_.graph[id].type, [&]<class T>() { *reinterpret_cast<T*>(blocks_[id]) = value.to<T>(); });
  }

  void read(TermId id, Tile tile) {
    const Port& port = nest_.port_of(id);
    if (port.kind == Port::Kind::number) {
      const Argument& argument = run_.arguments[port.number.slot];
      set(id, is_floating_point(port.dtype) ? Scalar(argument.real()) : Scalar(argument.integer()));
      return;
    }
    const int64_t offset = offset_in(port);
    const TileStrides strides = strides_in(port);
    tile = flattened(tile, strides);
    if (port.kind == Port::Kind::position) {
      auto* out = reinterpret_cast<int64_t*>(blocks_[id]);
      for (int64_t r = 0; r < tile.rows; ++r) {
        for (int64_t c = 0; c < tile.columns; ++c) *out++ = offset + r * strides.row + c * strides.column;
      }
      return;
    }
    if (port.is_packed) return load_bits(blocks_[id], port.address(run_), offset, tile, strides);
    std::byte* memory = port.address(run_) + offset * element_size(port.dtype);
    const bool borrows = tiled_.terms[id].may_borrow && tile.rows == 1 && strides.column == 1;
    values_[id] = borrows ? memory : blocks_[id];
    if (!borrows) tiled_.terms[id].load(blocks_[id], memory, tile, strides);
  }

  void compute(TermId id, Tile tile) {
    const Term& term = nest_.graph[id];
    if (term.op == Op::input) {
      read(id, tile);
    } else if (term.op == Op::constant) {
      set(id, term.value());
    } else {
      const auto operand = [&](size_t i) -> const void* {
        return term.arguments[i] != no_term ? static_cast<const void*>(values_[term.arguments[i]]) : &run_.guard;
      };
      tiled_.terms[id].function(blocks_[id], operand(0), operand(1), operand(2), tile.size());
    }
  }

  /// Repeats the first `width` values of a block until it is full.
  void broadcast(TermId id, int64_t width) {
    const int64_t size = element_size(nest_.graph[id].type);
    const int64_t total = tiled_.capacity * size;
    for (int64_t filled = width * size; filled < total; filled *= 2) {
      std::memcpy(blocks_[id] + filled, blocks_[id], std::min(filled, total - filled));
    }
  }

  void store(size_t output, Tile tile, int64_t shift = 0) const {
    const Port& port = nest_.outputs[output];
    const TileStrides strides = strides_in(port);
    const std::byte* block = values_[nest_.graph.outputs[output]];
    const int64_t offset = offset_in(port) + shift;
    tile = flattened(tile, strides);
    if (port.is_packed) return store_bits(port.address(run_), offset, block, tile, strides);
    tiled_.storers[output](port.address(run_) + offset * element_size(port.dtype), block, tile, strides);
  }

  [[nodiscard]] Accumulators accumulators_of(TermId id) const {
    auto* words = reinterpret_cast<int64_t*>(blocks_[id]);
    return {words + tiled_.capacity, words + 2 * tiled_.capacity};
  }

  void run_loop(const RowLoop& loop, int64_t part, int64_t width) {
    const bool side_by_side = tiled_.column_dim < static_cast<int>(nest_.outer_rank);
    for (const TermId id : loop.reductions) tiled_.terms[id].reduce.start(accumulators_of(id), width);
    const int64_t end = tiled_.tiles_per_row * (part + 1) / nest_.splits;
    for (int64_t index = tiled_.tiles_per_row * part / nest_.splits; index < end; ++index) {
      move_to(index, nest_.outer_rank, nest_.rank());
      const Tile tile = tile_within(nest_.rank());
      for (const TermId id : loop.varying) compute(id, tile);
      for (const TermId id : loop.reductions) {
        const Reducer& reduce = tiled_.terms[id].reduce;
        const std::span<const TermId> operands = nest_.graph[id].operands();
        (side_by_side ? reduce.fold_columns : reduce.fold_all)(
            accumulators_of(id), values_[operands.front()], reinterpret_cast<const int64_t*>(values_[operands.back()]),
            tile);
      }
      for (const size_t output : loop.stores) store(output, tile);
    }
    for (const TermId id : loop.reductions) {
      tiled_.terms[id].reduce.finish(blocks_[id], accumulators_of(id), width);
      if (tiled_.terms[id].is_broadcast) broadcast(id, width);
    }
  }

  const TiledNest& tiled_;
  const LoopNest& nest_;
  const Run& run_;
  Shape origin_;
  Scratch<std::byte> scratch_{tiled_.scratch_bytes, false};
  Scratch<std::byte*> addresses_{2 * std::ssize(tiled_.terms), false};
  std::byte** blocks_ = addresses_.data();
  std::byte** values_ = blocks_ + tiled_.terms.size();  ///< a term's block, or the memory that it borrows
};

/// For elementwise work that is one tile over contiguous operands in their math types, as on most small tensors: the
/// functions work on the operands' memory, with none of a Worker's bookkeeping.
class SingleTile {
 public:
  static constexpr int64_t most_scratch = 16 << 10;
  static constexpr size_t most_terms = 32;

  static bool suits(const TiledNest& tiled) {
    const LoopNest& nest = tiled.nest;
    const auto is_plain = [](const Port& port) {
      return port.kind == Port::Kind::memory && port.strides[0] == 1 && is_floating_point(port.dtype) &&
             !is_half(port.dtype);
    };
    const auto is_computed = [&](TermId id) { return nest.graph[id].op != Op::input; };
    return nest.rank() == 1 && tiled.groups == 1 && tiled.scratch_bytes <= most_scratch &&
           tiled.terms.size() <= most_terms && std::all_of(nest.inputs.begin(), nest.inputs.end(), is_plain) &&
           std::all_of(nest.outputs.begin(), nest.outputs.end(), is_plain) &&
           std::all_of(nest.graph.outputs.begin(), nest.graph.outputs.end(), is_computed);
  }

  static void run(const TiledNest& tiled, const Run& run) {
    const LoopNest& nest = tiled.nest;
    alignas(64) std::byte scratch[most_scratch];
    const void* values[most_terms];
    for (TermId id = 0; id < nest.graph.size(); ++id) {
      const Term& term = nest.graph[id];
      std::byte* block = scratch + tiled.terms[id].block;
      values[id] = term.op == Op::input ? nest.port_of(id).address(run) : block;
      if (term.op == Op::constant) {
        dispatch_math(term.type, [&]<class T>() {
          std::fill_n(reinterpret_cast<T*>(block), tiled.capacity, term.value().to<T>());
        });
      } else if (term.op != Op::input) {
        const auto operand = [&](size_t i) {
          return term.arguments[i] != no_term ? values[term.arguments[i]] : &run.guard;
        };
        tiled.terms[id].function(block, operand(0), operand(1), operand(2), tiled.capacity);
      }
    }
    for (size_t i = 0; i < nest.outputs.size(); ++i) {
      tiled.storers[i](nest.outputs[i].address(run), values[nest.graph.outputs[i]], {1, tiled.capacity}, {0, 1});
    }
  }
};

/// Few long rows are split, so that all threads have work. The number of threads plays no part, so results repeat.
int64_t splits_for(const TiledNest& tiled) {
  constexpr int64_t wanted_items = 32;
  constexpr int64_t least_tiles_per_part = 64;
  return std::min(wanted_items / tiled.groups, tiled.tiles_per_row / least_tiles_per_part);
}

PlanPtr build(const Node& node) {
  const LoopNest whole(node.map);
  std::vector<TiledNest> all_tiled;
  all_tiled.emplace_back(whole);
  if (SingleTile::suits(all_tiled[0])) {
    return make_plan("cpu", 0, [tiled = std::move(all_tiled[0])](const Run& run) { SingleTile::run(tiled, run); });
  }
  int64_t workspace_bytes = 0;
  if (const int64_t splits = splits_for(all_tiled[0]); splits > 1) {
    NestSequence sequence = split_rows(whole, splits);
    workspace_bytes = sequence.workspace_bytes;
    all_tiled.clear();
    for (LoopNest& nest : sequence.nests) all_tiled.emplace_back(std::move(nest));
  }
  return make_plan("cpu", workspace_bytes, [all_tiled = std::move(all_tiled)](const Run& run) {
    for (const TiledNest& tiled : all_tiled) {
      const int64_t splits = tiled.nest.splits;
      const int64_t cost =
          tiled.capacity * std::max<int64_t>(tiled.tiles_per_row / splits, 1) * ceil_div(tiled.nest.graph.size(), 4);
      parallel_for(tiled.groups * splits, cost, [&](int64_t begin, int64_t end) {
        Worker worker(tiled, run);
        for (int64_t item = begin; item < end; ++item) worker.run_item(item);
      });
    }
  });
}

const Register<Map> kernel({.name = "interpreter", .platform = Platform::cpu, .build = build});

}  // namespace
}  // namespace reel::detail::cpu
