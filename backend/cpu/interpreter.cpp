#include <algorithm>

#include "reel/backend/cpu/lookahead.h"
#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/scratch.h"
#include "reel/backend/cpu/tiled_nest.h"
#include "reel/compiler/select/kernel.h"
#include "reel/tensor/layout.h"

// The CPU's kernel for maps: it runs the instructions of a TiledNest, tile by tile.
namespace reel::detail::cpu {
namespace {

using Kind = Instruction::Kind;
using Path = Instruction::Path;

/// A tile in some memory.
struct Walk {
  /// Joins the rows that follow each other.
  Walk(Tile whole, TileStrides steps, int64_t first = 0) : tile(whole), strides(steps), offset(first) {
    if (tile.columns == 1) strides.column = strides.row;
    if (strides.row == strides.column * tile.columns) tile = {1, tile.size()};
  }

  [[nodiscard]] bool is_contiguous() const { return tile.rows == 1 && strides.column == 1; }

  Tile tile;
  TileStrides strides;
  int64_t offset;
};

void set(std::byte* block, DType type, Scalar value) {
  dispatch_math(type, [&]<class T>() { *reinterpret_cast<BlockElement<T>*>(block) = value.to<T>(); });
}

/// Of a constant or a number.
Scalar scalar_of(const Instruction& instruction, const LoopNest& nest, const Run& run) {
  if (instruction.kind == Kind::constant) return instruction.constant;
  const Port& port = nest.inputs[instruction.port];
  const Argument& argument = run.arguments[port.number.slot];
  return is_floating_point(port.dtype) ? Scalar(argument.real()) : Scalar(argument.integer());
}

/// A load or a store that `is_direct`. `value` starts as its block.
void access_directly(const Instruction& instruction, std::byte*& value, std::byte* const* values, std::byte* memory,
                     int64_t bytes) {
  if (instruction.may_borrow) {
    value = memory;
    return;
  }
  const bool loads = instruction.kind == Kind::load;
  std::byte* to = loads ? value : memory;
  const std::byte* from = loads ? memory : values[instruction.operands[0]];
  if (to == from) return;
  // A known size needs no call.
  bytes == sizeof(float) ? std::memcpy(to, from, sizeof(float)) : std::memcpy(to, from, bytes);
}

void clear(std::byte* block, DType type, Tile tile) { std::memset(block, 0, tile.size() * element_size(type)); }

void finish_sum(std::byte* block, DType type, double total) {
  if (type == float32) {
    *reinterpret_cast<float*>(block) = static_cast<float>(total);
  } else {
    *reinterpret_cast<double*>(block) = total;
  }
}

/// Sets the flags of the elements whose position is `wanted`, and clears the others.
void mark(std::byte* block, const Walk& walk, int64_t wanted) {
  auto* flags = reinterpret_cast<BlockElement<bool>*>(block);
  const auto [rows, columns] = walk.tile;
  const int64_t stride = walk.strides.column;
  for (int64_t r = 0; r < rows; ++r, flags += columns) {
    const int64_t first = walk.offset + r * walk.strides.row;
    if (stride == 0 && wanted == first) {
      std::fill_n(flags, columns, 1);
      continue;
    }
    std::memset(flags, 0, columns * sizeof(*flags));
    if (wanted >= first && wanted < first + columns * stride && (wanted - first) % stride == 0)
      flags[(wanted - first) / stride] = 1;
  }
}

/// Starts a table of where each value is, and returns its entry for value 0. An absent operand finds the guard.
std::byte** start_values(std::byte** table, const Run& run) {
  static_assert(no_value == -1);
  table[0] = reinterpret_cast<std::byte*>(const_cast<IndexGuard*>(&run.guard));
  return table + 1;
}

[[gnu::always_inline]] inline void apply(const Instruction& instruction, std::byte* result, std::byte* const* values,
                                         int64_t count, Lookahead* lookahead = nullptr) {
  if (instruction.kind == Kind::chain) return instruction.chain(instruction.links, values, count, lookahead);
  if (instruction.kind == Kind::reserve) return;
  const auto [a, b, c] = instruction.operands;
  instruction.function(result, values[a], values[b], values[c], count, instruction.uniform);
}

/// One thread's blocks and position.
class Worker {
 public:
  /// The blocks, and then the two tables of addresses.
  static int64_t scratch_bytes(const TiledNest& tiled) {
    return tiled.scratch_bytes + (2 * std::ssize(tiled.instructions) + 1) * int64_t{sizeof(std::byte*)};
  }

  Worker(const TiledNest& tiled, const Run& run, std::byte* scratch)
      : tiled_(tiled),
        nest_(tiled.nest),
        run_(run),
        origin_(nest_.rank(), 0),
        scratch_(scratch),
        values_(start_values(reinterpret_cast<std::byte**>(scratch + tiled.scratch_bytes), run)),
        first_tiles_(values_ + tiled.instructions.size()) {
    for (size_t i = 0; i < tiled.instructions.size(); ++i) {
      const Instruction& instruction = tiled.instructions[i];
      if (instruction.is_direct) first_tiles_[i] = tiled.port_of(instruction).address(run);
      values_[i] = instruction.is_direct && instruction.may_borrow ? first_tiles_[i] : scratch + instruction.block;
    }
    execute(0, tiled.section_ends[0]);
  }

  /// Runs one part of one group of rows.
  void run_item(int64_t item) {
    const int64_t splits = nest_.splits;
    int64_t begin = 0;
    int64_t end = tiled_.tiles_per_row;
    if (splits > 1) {
      part_ = item % splits;
      item /= splits;
      begin = end * part_ / splits;
      end = end * (part_ + 1) / splits;
    }
    move_to(item, 0, nest_.outer_rank);
    group_ = tile_within(nest_.outer_rank);
    if (tiled_.tiles_per_row == 1) {
      tile_ = tile_within(nest_.rank());
      return execute(tiled_.section_ends[0], tiled_.section_ends.back());
    }
    for (size_t section = 1;; section += 2) {
      move_to(0, nest_.outer_rank, nest_.rank());
      run_section(section);
      if (section + 1 == tiled_.section_ends.size()) return;
      for (int64_t index = begin; index < end; ++index) {
        move_to(index, nest_.outer_rank, nest_.rank());
        settles_ = (end - 1 - index) % most_partial_terms == 0;
        run_section(section + 1);
      }
    }
  }

 private:
  struct Loaded {
    const std::byte* source = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;

    bool operator==(const Loaded&) const = default;
  };

  void move_to(int64_t tile, size_t first_dim, size_t end_dim) {
    for (size_t d = end_dim - 1; d > first_dim; --d) {
      const int64_t count = tiled_.counts[d];
      origin_[d] = count > 1 ? tile % count * tiled_.steps[d] : 0;
      if (count > 1) tile /= count;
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

  void run_section(size_t section) {
    tile_ = tile_within(nest_.rank());
    execute(tiled_.section_ends[section - 1], tiled_.section_ends[section]);
  }

  void execute(int begin, int end) {
    const int64_t counts[] = {1, group_.size(), tile_.size()};  // by extent
    const Instruction* const instructions = tiled_.instructions.data();
    std::byte** const values = values_;
    for (int i = begin; i < end; ++i) {
      const Instruction& instruction = instructions[i];
      if (instruction.path == Path::idle) continue;
      const int64_t count = counts[static_cast<int>(instruction.extent)];
      if (instruction.fetch_steps > 0) lookahead_.step(instruction.fetch_steps);
      if (instruction.path == Path::direct) {
        execute_direct(instruction, i, count);
      } else if (instruction.path == Path::in_block) {
        apply(instruction, values[i], values, count, &lookahead_);
      } else if (instruction.path == Path::start_sum) {
        *reinterpret_cast<double*>(values[i]) = 0;
      } else if (instruction.path == Path::finish_sum) {
        finish_sum(values[i], instruction.type, *reinterpret_cast<const double*>(values[instruction.operands[0]]));
      } else {
        execute(instruction, values[i]);
      }
    }
  }

  /// Where a load or a store finds its tile.
  [[nodiscard]] std::byte* reach(const Instruction& instruction, const Port& port, const Walk& walk) {
    std::byte* address = address_in(port, walk);
    if (instruction.next_tile != 0 && walk.is_contiguous())
      lookahead_.expect(address, instruction.next_tile, walk.tile.columns * element_size(port.dtype));
    return address;
  }

  [[nodiscard]] int64_t offset_in(const Port& port) const {
    int64_t offset = port.per_row && part_ > 0 ? part_ * nest_.rows() : 0;
    for (size_t d = 0; d < origin_.size(); ++d) offset += origin_[d] * port.strides[d];
    return offset;
  }

  [[nodiscard]] Walk walk_in(const Port& port, Tile tile) const {
    return {tile,
            {tiled_.row_dim == no_dim ? 0 : port.strides[tiled_.row_dim], port.strides[tiled_.column_dim]},
            offset_in(port)};
  }

  void execute_direct(const Instruction& instruction, int number, int64_t count) {
    std::byte* memory = first_tiles_[number];
    for (size_t d = 0; d < origin_.size(); ++d) memory += origin_[d] * instruction.byte_strides[d];
    const int64_t bytes = count * instruction.element_bytes;
    if (instruction.next_tile != 0) lookahead_.expect(memory, instruction.next_tile, bytes);
    access_directly(instruction, values_[number], values_, memory, bytes);
  }

  [[nodiscard]] std::byte* address_in(const Port& port, const Walk& walk) const {
    return port.address(run_) + walk.offset * element_size(port.dtype);
  }

  /// Where an instruction puts its value.
  [[nodiscard]] std::byte* place_for(const Instruction& instruction, Tile tile) const {
    if (instruction.destination != no_port) {
      const Port& port = nest_.outputs[instruction.destination];
      if (const Walk walk = walk_in(port, tile); walk.is_contiguous()) return address_in(port, walk);
    }
    return scratch_ + instruction.block;
  }

  [[nodiscard]] std::byte* load(const Instruction& instruction, Tile tile, std::byte* source, const Walk& walk) {
    if (instruction.may_borrow && walk.is_contiguous()) return source;
    std::byte* place = place_for(instruction, tile);
    if (instruction.kept != not_kept) {
      const Loaded wanted{source, tile.rows, tile.columns};
      if (std::exchange(kept_[instruction.kept], wanted) == wanted) return place;
    }
    instruction.load(place, source, walk.tile, walk.strides);
    return place;
  }

  [[nodiscard]] Accumulators accumulators_at(std::byte* block) const {
    return {block, reinterpret_cast<int64_t*>(block + round_up(8 * tiled_.group_capacity, 64))};
  }

  /// A tile that belongs to one row of the nest is folded as one run.
  [[nodiscard]] Tile folded_tile() const {
    return !tiled_.is_side_by_side() && group_.size() == 1 ? Tile{1, tile_.size()} : tile_;
  }

  void fold(const Instruction& instruction) const {
    const auto [accumulators, block, indices] = instruction.operands;
    (tiled_.is_side_by_side() ? instruction.reduce.fold_columns : instruction.reduce.fold_rows)(
        accumulators_at(values_[accumulators]), values_[block], reinterpret_cast<const int64_t*>(values_[indices]),
        folded_tile());
  }

  void execute(const Instruction& instruction, std::byte*& value) {
    const Extent extent = instruction.extent;
    const Tile tile = extent == Extent::uniform ? Tile{} : (extent == Extent::group ? group_ : tile_);
    const auto operand = [&] { return values_[instruction.operands[0]]; };
    const auto input = [&]() -> const Port& { return nest_.inputs[instruction.port]; };
    const auto output = [&]() -> const Port& { return nest_.outputs[instruction.port]; };
    value = scratch_ + instruction.block;
    switch (instruction.kind) {
      case Kind::constant:
      case Kind::number:
        return set(value, instruction.type, scalar_of(instruction, nest_, run_));
      case Kind::position: {
        const Walk walk = walk_in(input(), tile);
        return REEL_FOR_THIS_CPU(load_positions)(value, walk.offset, walk.tile, walk.strides);
      }
      case Kind::mark:
        return mark(value, walk_in(input(), tile), *reinterpret_cast<const int64_t*>(operand()));
      case Kind::load: {
        const Walk walk = walk_in(input(), tile);
        value = load(instruction, tile, reach(instruction, input(), walk), walk);
        return;
      }
      case Kind::load_bits: {
        const Walk walk = walk_in(input(), tile);
        return REEL_FOR_THIS_CPU(load_bits)(value, input().address(run_), walk.offset, walk.tile, walk.strides);
      }
      case Kind::repeat:
        value = load(instruction, tile, operand(), {tile, instruction.strides});
        return;
      case Kind::apply:
      case Kind::chain:
      case Kind::reserve:
        value = place_for(instruction, tile);
        return apply(instruction, value, values_, tile.size(), &lookahead_);
      case Kind::zeros:
        return clear(value, instruction.type, tile);
      case Kind::start:
        return instruction.reduce.start(accumulators_at(value), tile.size());
      case Kind::fold:
        return fold(instruction);
      case Kind::reduce:
        return (tiled_.is_side_by_side() ? instruction.reduce.reduce_columns : instruction.reduce.reduce_rows)(
            value, operand(), folded_tile());
      case Kind::accumulate:
        return;
      case Kind::settle:
        if (!settles_) return;
        fold(instruction);
        return clear(values_[instruction.operands[1]], instruction.type, tile);
      case Kind::finish:
        return instruction.reduce.finish(value, accumulators_at(operand()), tile.size());
      case Kind::store: {
        const Walk walk = walk_in(output(), tile);
        std::byte* memory = reach(instruction, output(), walk);
        const bool is_there = memory == operand() && walk.is_contiguous() && output().dtype == instruction.type;
        if (!is_there) instruction.store(memory, operand(), walk.tile, walk.strides);
        return;
      }
      case Kind::store_bits: {
        const Walk walk = walk_in(output(), tile);
        return REEL_FOR_THIS_CPU(store_bits)(output().address(run_), walk.offset, operand(), walk.tile, walk.strides);
      }
    }
  }

  const TiledNest& tiled_;
  const LoopNest& nest_;
  const Run& run_;
  Shape origin_;
  int64_t part_ = 0;
  bool settles_ = false;
  Tile group_;
  Tile tile_;
  std::byte* scratch_;
  std::byte** values_;       ///< in a block, or in an operand's own memory
  std::byte** first_tiles_;  ///< of the direct loads and stores
  Loaded kept_[most_kept];
  Lookahead lookahead_;
};

void run_nest(const TiledNest& tiled, const Run& run) {
  const int64_t splits = tiled.nest.splits;
  const int64_t cost =
      tiled.tile_capacity * std::max<int64_t>(tiled.tiles_per_row / splits, 1) * ceil_div(tiled.nest.graph.size(), 8);
  parallel_for(tiled.groups * splits, cost, [&](int64_t begin, int64_t end) {
    const Scratch<std::byte> scratch(Worker::scratch_bytes(tiled), false);
    Worker worker(tiled, run, scratch.data());
    for (int64_t item = begin; item < end; ++item) worker.run_item(item);
  });
}

/// Elementwise work that is one tile over contiguous operands in their math types, as on most small tensors, needs none
/// of a Worker's bookkeeping.
class SingleTile final : public Plan {
 public:
  static bool suits(const TiledNest& tiled) {
    const LoopNest& nest = tiled.nest;
    const auto is_plain = [](const Instruction& instruction) {
      return instruction.is_direct || instruction.kind == Kind::constant || instruction.kind == Kind::number ||
             instruction.computes();
    };
    return nest.rank() == 1 && tiled.groups == 1 && tiled.scratch_bytes <= most_scratch &&
           tiled.instructions.size() <= most_instructions && std::ranges::all_of(tiled.instructions, is_plain);
  }

  explicit SingleTile(TiledNest tiled) : Plan("cpu"), tiled_(std::move(tiled)) {
    const LoopNest& nest = tiled_.nest;
    const auto place_of = [](const Port& port) { return Place{port.buffer, port.offset * element_size(port.dtype)}; };
    for (const Instruction& instruction : tiled_.instructions) {
      const bool borrows = instruction.is_direct && instruction.may_borrow;
      const bool is_there = instruction.kind == Kind::store &&
                            tiled_.instructions[instruction.operands[0]].destination == instruction.port;
      if (!borrows && !is_there && instruction.kind != Kind::reserve) busy_.push_back(places_.size());
      places_.push_back(borrows                              ? place_of(tiled_.port_of(instruction))
                        : instruction.destination != no_port ? place_of(nest.outputs[instruction.destination])
                                                             : Place{no_buffer, instruction.block});
    }
  }

  void run(const Run& run) const override {
    alignas(64) std::byte scratch[most_scratch];
    std::byte* table[most_instructions + 1];
    std::byte** const values = start_values(table, run);
    std::byte** next = values;
    for (const Place& place : places_)
      *next++ = (place.operand != no_buffer ? run.at<std::byte>(place.operand) : scratch) + place.offset;
    for (const size_t i : busy_) {
      const Instruction& instruction = tiled_.instructions[i];
      const int64_t count = tiled_.capacity(instruction.extent);
      if (instruction.computes()) {
        apply(instruction, values[i], values, count);
      } else if (instruction.is_direct) {
        const Port& port = tiled_.port_of(instruction);
        access_directly(instruction, values[i], values, port.address(run), count * instruction.element_bytes);
      } else {
        set(values[i], instruction.type, scalar_of(instruction, tiled_.nest, run));
      }
    }
  }

 private:
  static constexpr int64_t most_scratch = 16 << 10;
  static constexpr size_t most_instructions = 32;

  /// Where a value is: in an operand, or else in the scratch memory.
  struct Place {
    int operand;
    int64_t offset;
  };

  TiledNest tiled_;
  std::vector<Place> places_;
  std::vector<size_t> busy_;  ///< the instructions that do more than name a place
};

/// Few long rows are split, so that all threads have work. The number of threads plays no part, so results repeat.
int64_t splits_for(const TiledNest& tiled) {
  constexpr int64_t wanted_items = 32;
  // A later loop finds a short row in the cache, unless it has been split.
  const int64_t least_tiles_per_part = tiled.nest.loops.size() > 1 ? 64 : 32;
  return std::min(wanted_items / tiled.groups, tiled.tiles_per_row / least_tiles_per_part);
}

PlanPtr build(const Node& node) {
  const LoopNest whole(node.map);
  std::vector<TiledNest> all_tiled;
  all_tiled.emplace_back(whole);
  if (SingleTile::suits(all_tiled[0])) return std::make_unique<SingleTile>(std::move(all_tiled[0]));
  int64_t workspace_bytes = 0;
  if (const int64_t splits = splits_for(all_tiled[0]); splits > 1) {
    NestSequence sequence = split_rows(whole, splits);
    workspace_bytes = sequence.workspace_bytes;
    all_tiled.clear();
    for (LoopNest& nest : sequence.nests) all_tiled.emplace_back(std::move(nest));
  }
  return make_plan("cpu", workspace_bytes, [all_tiled = std::move(all_tiled)](const Run& run) {
    for (const TiledNest& tiled : all_tiled) run_nest(tiled, run);
  });
}

const Register<Map> kernel({.name = "interpreter", .platform = Platform::cpu, .build = build});

}  // namespace
}  // namespace reel::detail::cpu
