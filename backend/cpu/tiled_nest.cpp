#include "reel/backend/cpu/tiled_nest.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <optional>

#include "reel/backend/cpu/form_chains.h"
#include "reel/backend/cpu/lookahead.h"
#include "reel/tensor/layout.h"

namespace reel::detail::cpu {
namespace {

using Kind = Instruction::Kind;

/// A few blocks of this size fit in the first-level cache.
constexpr int64_t tile_elements = 1024;
/// A row up to this length is one tile, so that its later loops reuse what the earlier ones have computed.
constexpr int64_t longest_whole_row = 2048;
/// Rows below this length do not fill a vector.
constexpr int64_t shortest_vector_row = 16;

/// Whether no value of a whole tile goes through a block, so that a tile need not fit in the cache.
bool needs_no_blocks(const LoopNest& nest) {
  int64_t computed = 0;
  for (TermId id = 0; id < nest.graph.size(); ++id) {
    const Term& term = nest.graph[id];
    if (nest.loops.empty() ? nest.invariant[id] : !nest.varies[id]) continue;
    if (term.op != Op::input) {
      ++computed;
    } else if (const Port& port = nest.port_of(id);
               !port.is_memory() || port.dtype != term.type || port.dtype == bool_ || port.strides.back() != 1) {
      return false;
    }
  }
  // One result can go straight to its output.
  return nest.loops.empty() ? computed <= 1 : computed == 0 && nest.loops.size() == 1 && nest.loops[0].stores.empty();
}

/// The rows of a tile of about that many elements. Chains are quickest if it is a whole number of long strips.
int64_t rows_for(int64_t elements, int64_t columns) {
  const int64_t most = (elements + elements / 4) / columns;
  for (int64_t strip = most_strip_elements; columns < elements / 2; strip /= 2) {
    const int64_t granule = strip / std::gcd(strip, columns);
    if (granule <= most) return std::min(round_up(elements / columns, granule), most / granule * granule);
  }
  return elements / columns;
}

/// For elementwise work on many tiny matrices, one of which would be a whole tile: the dimension along which they
/// follow.
std::optional<int> batch_of_tiny(const LoopNest& nest) {
  constexpr int64_t largest_plane = 32;
  constexpr int64_t largest_item = 128;
  if (nest.rank() < 3) return {};
  int64_t item = nest.shape.back() * nest.shape.end()[-2];
  if (item == 0 || item > largest_plane) return {};
  for (auto d = static_cast<int>(nest.rank()) - 3; d >= 0 && item <= largest_item; --d) {
    if (nest.shape[d] >= shortest_vector_row) return d;
    item *= nest.shape[d];
  }
  return {};
}

void choose_tiles(TiledNest& tiled) {
  const LoopNest& nest = tiled.nest;
  const auto last = static_cast<int>(nest.rank()) - 1;
  const auto last_outer = static_cast<int>(nest.outer_rank) - 1;
  const int64_t length = nest.row_length();
  int64_t most_columns = tile_elements;
  int64_t most_elements = tile_elements;
  if (const std::optional<int> batch = last == last_outer ? batch_of_tiny(nest) : std::nullopt) {
    tiled.column_dim = *batch;
    tiled.row_dim = last;
    most_columns /= static_cast<int64_t>(std::bit_ceil<uint64_t>(nest.shape[last]));
  } else if (last == last_outer) {
    tiled.column_dim = last;
    tiled.row_dim = last - 1;
    if (last == 0 && needs_no_blocks(nest)) most_columns *= 4;
  } else if (nest.row_is_inner && (length >= shortest_vector_row || nest.shape[last_outer] <= length)) {
    // If a row has only one dimension, several short ones are stacked.
    tiled.column_dim = last;
    tiled.row_dim = last - 1;
    if (length <= longest_whole_row) most_columns = longest_whole_row;
    if (last - 1 == last_outer && needs_no_blocks(nest)) most_elements *= 8;
  } else {
    tiled.column_dim = last_outer;
    tiled.row_dim = last;
    // The loads are strided, so a tile takes all that its cache lines hold.
    if (nest.row_is_inner && length > 0)
      most_columns /= static_cast<int64_t>(std::bit_ceil<uint64_t>(nest.shape[last]));
  }
  const int64_t columns = std::clamp<int64_t>(nest.shape[tiled.column_dim], 1, most_columns);
  tiled.steps[tiled.column_dim] = columns;
  if (tiled.row_dim != no_dim)
    tiled.steps[tiled.row_dim] =
        std::max<int64_t>(std::min(nest.shape[tiled.row_dim], rows_for(most_elements, columns)), 1);
  for (size_t d = 0; d < nest.rank(); ++d) {
    tiled.counts.push_back(ceil_div(nest.shape[d], tiled.steps[d]));
    (d < nest.outer_rank ? tiled.groups : tiled.tiles_per_row) *= tiled.counts.back();
    if (d < nest.outer_rank) tiled.group_capacity *= tiled.steps[d];
  }
  tiled.tile_capacity = tiled.steps.numel();
}

/// Writes the instructions, section by section.
class Emitter {
 public:
  explicit Emitter(TiledNest& tiled)
      : tiled_(tiled), nest_(tiled.nest), graph_(nest_.graph), values_(graph_.size(), no_value), repeats_(values_) {
    for (TermId id = 0; id < graph_.size(); ++id) extents_.push_back(extent_of(id));
  }

  void emit_all() {
    for (TermId id = 0; id < graph_.size(); ++id) {
      if (nest_.invariant[id]) compute(id);
    }
    end_section();
    for (size_t stage = 0; stage < nest_.row_terms.size(); ++stage) {
      for (const TermId id : nest_.row_terms[stage]) compute(id);
      if (stage < nest_.loops.size()) emit_loop(nest_.loops[stage]);
    }
    for (size_t i = 0; i < nest_.outputs.size(); ++i) {
      if (nest_.outputs[i].per_row) store(i, value_as(graph_.outputs[i], least(Extent::group)));
    }
    end_section();
  }

 private:
  /// An extent that never has more than one element is uniform.
  [[nodiscard]] Extent least(Extent extent) const { return tiled_.capacity(extent) == 1 ? Extent::uniform : extent; }

  [[nodiscard]] Extent extent_of(TermId id) const {
    const Term& term = graph_[id];
    bool is_uniform = !is_reduction(term.op);
    for (const TermId operand : term.operands()) is_uniform = is_uniform && extents_[operand] == Extent::uniform;
    if (term.op == Op::input) {
      for (size_t d = 0; d < nest_.rank(); ++d)
        is_uniform = is_uniform && (tiled_.steps[d] == 1 || nest_.port_of(id).strides[d] == 0);
    }
    return is_uniform ? Extent::uniform : least(nest_.varies[id] ? Extent::tile : Extent::group);
  }

  int emit(const Instruction& instruction) {
    tiled_.instructions.push_back(instruction);
    return static_cast<int>(tiled_.instructions.size()) - 1;
  }

  void end_section() { tiled_.section_ends.push_back(static_cast<int>(tiled_.instructions.size())); }

  /// The term's value, repeated if it has a smaller extent.
  int value_as(TermId id, Extent extent) {
    if (extents_[id] == extent) return values_[id];
    if (repeats_[id] != no_value && tiled_.instructions[repeats_[id]].extent == extent) return repeats_[id];
    Instruction repeat{.kind = Kind::repeat, .extent = extent, .type = graph_[id].type, .may_borrow = true};
    repeat.operands[0] = values_[id];
    if (extents_[id] == Extent::group)
      repeat.strides = tiled_.is_side_by_side() ? TileStrides{0, 1} : TileStrides{1, 0};
    repeat.load = REEL_FOR_THIS_CPU(block_loader)(repeat.type);
    return repeats_[id] = emit(repeat);
  }

  void read(Instruction& instruction, TermId id) const {
    const Port& port = nest_.port_of(id);
    instruction.port = static_cast<int>(graph_[id].detail);
    instruction.kind = port.kind == Port::Kind::number     ? Kind::number
                       : port.kind == Port::Kind::position ? Kind::position
                       : port.is_packed                    ? Kind::load_bits
                                                           : Kind::load;
    if (instruction.kind != Kind::load) return;
    instruction.load = REEL_FOR_THIS_CPU(loader)(port.dtype);
    // Another store could overwrite the memory before this value's.
    const bool is_stored_late = nest_.outputs.size() > 1 && std::ranges::count(graph_.outputs, id) > 0;
    instruction.may_borrow = port.dtype == instruction.type && port.dtype != bool_ &&
                             instruction.extent != Extent::uniform && !is_stored_late;
  }

  /// Whether the term is a position that is only tested for being one uniform value, and so is never written out.
  [[nodiscard]] bool is_only_marked(TermId id) const {
    if (graph_[id].op != Op::input || nest_.port_of(id).kind != Port::Kind::position ||
        extents_[id] == Extent::uniform || std::ranges::count(graph_.outputs, id) > 0) {
      return false;
    }
    for (TermId reader = id + 1; reader < graph_.size(); ++reader) {
      const Term& term = graph_[reader];
      if (std::ranges::count(term.operands(), id) == 0) continue;
      if (term.op != Op::eq || extents_[term.arguments[term.arguments[0] == id ? 1 : 0]] != Extent::uniform)
        return false;
    }
    return true;
  }

  void compute(TermId id) {
    if (values_[id] != no_value || is_only_marked(id)) return;
    const Term& term = graph_[id];
    Instruction instruction{.kind = Kind::apply, .extent = extents_[id], .type = term.type};
    if (term.op == Op::input) {
      read(instruction, id);
    } else if (term.op == Op::constant) {
      instruction.kind = Kind::constant;
      instruction.constant = term.value();
    } else if (term.op == Op::eq && (is_only_marked(term.arguments[0]) || is_only_marked(term.arguments[1]))) {
      const size_t position = is_only_marked(term.arguments[0]) ? 0 : 1;
      instruction.kind = Kind::mark;
      instruction.port = static_cast<int>(graph_[term.arguments[position]].detail);
      instruction.operands[0] = values_[term.arguments[1 - position]];
    } else {
      instruction.op = term.op;
      instruction.function = block_function(graph_, id);
      for (size_t i = 0; i < term.operands().size(); ++i) {
        const TermId operand = term.arguments[i];
        const bool stays_uniform = extents_[operand] == Extent::uniform && instruction.extent != Extent::uniform;
        instruction.operands[i] = stays_uniform ? values_[operand] : value_as(operand, instruction.extent);
        instruction.uniform |= (stays_uniform ? 1U : 0U) << i;
      }
    }
    values_[id] = emit(instruction);
  }

  void store(size_t output, int value) {
    const Port& port = nest_.outputs[output];
    const Instruction& source = tiled_.instructions[value];
    emit({.kind = port.is_packed ? Kind::store_bits : Kind::store,
          .extent = source.extent,
          .type = source.type,
          .has_value = false,
          .operands = {value, no_value, no_value},
          .port = static_cast<int>(output),
          .store = REEL_FOR_THIS_CPU(storer)(port.dtype, source.type)});
  }

  /// Repeats what is per row before the loop that needs it for each element.
  void hoist_repeats(const RowLoop& loop) {
    const auto hoist = [&](TermId id) {
      if (!nest_.varies[id]) value_as(id, least(Extent::tile));
    };
    for (const TermId id : loop.varying) {
      for (const TermId operand : graph_[id].operands()) {
        if (extents_[operand] == Extent::group) hoist(operand);
      }
    }
    for (const TermId id : loop.reductions) std::ranges::for_each(graph_[id].operands(), hoist);
    for (const size_t output : loop.stores) hoist(graph_.outputs[output]);
  }

  struct Reduction {
    TermId id;
    int accumulators;  ///< none if the partial sums, or the step, give the result
    Instruction step;  ///< what each tile does, without its data yet
    bool is_folded = false;
  };

  Reduction start(TermId id) {
    const Term& term = graph_[id];
    const Reducer reduce = REEL_FOR_THIS_CPU(reducer)(term.op, graph_[term.arguments[0]].type);
    // If a tile has one element for each sum, widening them all would cost more than adding them.
    const bool has_partial_sums = term.op == Op::sum_of && is_floating_point(term.type) && tiled_.group_capacity > 1 &&
                                  tiled_.group_capacity == tiled_.tile_capacity && tiled_.tiles_per_row > 1;
    const auto emit_state = [&](Kind kind) {
      return emit({.kind = kind, .extent = extents_[id], .type = term.type, .op = term.op, .reduce = reduce});
    };
    Instruction step{.kind = has_partial_sums ? Kind::accumulate : Kind::fold,
                     .extent = least(Extent::tile),
                     .type = term.type,
                     .has_value = false,
                     .op = term.op,
                     .reduce = reduce};
    const bool joins_chain = is_linkable(tiled_, step) && graph_[term.arguments[0]].op != Op::input;
    if (tiled_.tiles_per_row == 1 && reduce.reduce_rows != nullptr && !joins_chain)
      return {id, no_value, {.kind = Kind::reduce, .extent = extents_[id], .type = term.type, .reduce = reduce}};
    const int accumulators =
        has_partial_sums && tiled_.tiles_per_row <= most_partial_terms ? no_value : emit_state(Kind::start);
    step.operands[0] = has_partial_sums ? emit_state(Kind::zeros) : accumulators;
    return {id, accumulators, step};
  }

  void fold(Reduction& reduction) {
    if (std::exchange(reduction.is_folded, true)) return;
    const std::span<const TermId> operands = graph_[reduction.id].operands();
    Instruction step = reduction.step;
    if (step.kind == Kind::reduce) {
      step.operands[0] = value_as(operands.front(), least(Extent::tile));
      values_[reduction.id] = emit(step);
      return;
    }
    step.operands[1] = value_as(operands.front(), step.extent);
    step.operands[2] = value_as(operands.back(), step.extent);
    emit(step);
  }

  void emit_loop(const RowLoop& loop) {
    const Extent tile = least(Extent::tile);
    hoist_repeats(loop);
    std::vector<Reduction> reductions;
    for (const TermId id : loop.reductions) reductions.push_back(start(id));
    end_section();

    // A chain can add up a value while that is in its registers.
    const auto fold_those_ready = [&](TermId computed) {
      for (Reduction& reduction : reductions) {
        if (graph_[reduction.id].arguments[0] == computed && is_linkable(tiled_, reduction.step)) fold(reduction);
      }
    };
    for (const TermId id : loop.varying) {
      compute(id);
      fold_those_ready(id);
    }
    for (Reduction& reduction : reductions) fold(reduction);
    for (const Reduction& reduction : reductions) {
      if (reduction.step.kind != Kind::accumulate || reduction.accumulators == no_value) continue;
      Instruction settle = reduction.step;
      settle.kind = Kind::settle;
      settle.operands = {reduction.accumulators, reduction.step.operands[0], no_value};
      emit(settle);
    }
    for (const size_t output : loop.stores) store(output, value_as(graph_.outputs[output], tile));
    end_section();

    for (const Reduction& reduction : reductions) {
      if (reduction.step.kind == Kind::reduce) continue;
      values_[reduction.id] = reduction.step.operands[0];
      if (reduction.accumulators == no_value) continue;
      values_[reduction.id] = emit({.kind = Kind::finish,
                                    .extent = extents_[reduction.id],
                                    .type = reduction.step.type,
                                    .operands = {reduction.accumulators, no_value, no_value},
                                    .op = reduction.step.op,
                                    .reduce = reduction.step.reduce});
    }
    if (tiled_.tiles_per_row == 1) return;
    for (const TermId id : loop.varying) values_[id] = repeats_[id] = no_value;
  }

  TiledNest& tiled_;
  const LoopNest& nest_;
  const Graph& graph_;
  std::vector<Extent> extents_;
  std::vector<int> values_;   ///< of each term
  std::vector<int> repeats_;  ///< the last value that repeats each term
};

size_t section_of(const TiledNest& tiled, int instruction) {
  return std::ranges::upper_bound(tiled.section_ends, instruction) - tiled.section_ends.begin();
}

/// Lets an instruction write to an output instead of its block. If the output may lie over an input, nothing after it
/// may read an input's memory.
void choose_destinations(TiledNest& tiled) {
  std::vector<Instruction>& all = tiled.instructions;
  const auto reads_input = [&](Instruction& instruction) {
    bool reads = instruction.kind == Kind::load || instruction.kind == Kind::load_bits;
    instruction.for_each_operand([&](int value) { reads = reads || all[value].may_borrow; });
    return reads;
  };
  for (int i = 0; i < std::ssize(all); ++i) {
    if (all[i].kind != Kind::store) continue;
    const int value = all[i].operands[0];
    const Port& port = tiled.nest.outputs[all[i].port];
    Instruction& source = all[value];
    const size_t section = section_of(tiled, i);
    if (std::ranges::count(std::array{Kind::apply, Kind::chain, Kind::reserve, Kind::load, Kind::repeat},
                           source.kind) == 0 ||
        source.destination != no_port || port.dtype != source.type || port.dtype == bool_ ||
        section_of(tiled, value) != section) {
      continue;
    }
    const bool is_last = value + 1 == i && i + 1 == tiled.section_ends[section];
    if (port.is_fresh || is_last ||
        std::none_of(all.begin() + value + 1, all.begin() + tiled.section_ends[section], reads_input)) {
      source.destination = all[i].port;
    }
  }
}

void keep_repeated_loads(TiledNest& tiled) {
  if (tiled.row_dim == no_dim || tiled.steps[tiled.row_dim] == 1 || tiled.counts[tiled.row_dim] == 1) return;
  int count = 0;
  for (Instruction& instruction : tiled.instructions) {
    if (instruction.kind == Kind::load && instruction.destination == no_port && count < most_kept &&
        tiled.capacity(instruction.extent) == tiled.tile_capacity &&
        tiled.nest.inputs[instruction.port].strides[tiled.row_dim] == 0) {
      instruction.kept = count++;
    }
  }
}

/// A value for each column, such as a norm's scale, fills a block with equal rows. Several of those would crowd the
/// first-level cache, so chains keep to the first rows.
void find_periodic_operands(TiledNest& tiled) {
  if (tiled.row_dim == no_dim || tiled.counts[tiled.column_dim] != 1) return;
  constexpr int64_t line_elements = 16;
  const int64_t period =
      round_up(REEL_FOR_THIS_CPU(longest_strip_elements)(), std::lcm(tiled.steps[tiled.column_dim], line_elements));
  if (period >= tiled.tile_capacity) return;
  const auto has_equal_rows = [&](const Instruction& value) {
    if (value.kind == Kind::repeat) return value.strides.row == 0 && value.extent == Extent::tile;
    return value.kept != not_kept;
  };
  for (Instruction& instruction : tiled.instructions) {
    for (Link& link : instruction.links) {
      for (Link::Operand& operand : link.operands) {
        using enum Link::Operand::Place;
        if (operand.place != block || operand.number == no_value || !has_equal_rows(tiled.instructions[operand.number]))
          continue;
        operand.place = periodic;
        instruction.links[0].period = static_cast<int>(period);
      }
    }
  }
}

/// Whether the elements of that extent always lie in the port's memory as they would in a block.
bool is_one_run(const TiledNest& tiled, const Port& port, Extent extent) {
  if (extent == Extent::uniform) return true;
  if (tiled.capacity(extent) < tiled.tile_capacity) return port.strides[tiled.nest.outer_rank - 1] == 1;
  const int64_t columns = tiled.steps[tiled.column_dim];
  const bool rows_follow = tiled.tile_capacity == columns ||
                           (columns == tiled.nest.shape[tiled.column_dim] && port.strides[tiled.row_dim] == columns);
  return port.strides[tiled.column_dim] == 1 && rows_follow;
}

void find_direct_accesses(TiledNest& tiled) {
  for (Instruction& instruction : tiled.instructions) {
    if (instruction.kind != Kind::load && instruction.kind != Kind::store) continue;
    const Port& port = tiled.port_of(instruction);
    instruction.is_direct = port.dtype == instruction.type && port.dtype != bool_ &&
                            instruction.destination == no_port && is_one_run(tiled, port, instruction.extent);
  }
}

/// A block is used again once its value is dead, which keeps a long formula in the first-level cache.
void assign_blocks(TiledNest& tiled) {
  std::vector<Instruction>& all = tiled.instructions;
  const auto count = static_cast<int>(all.size());
  std::vector<int> last_use(count, 0);
  for (int i = count; i-- > 0;) {
    const size_t section = section_of(tiled, i);
    last_use[i] = section == 0 ? count : std::max(last_use[i], i);
    // A repeat that borrows stands for its operand.
    const int until = all[i].kind == Kind::repeat ? last_use[i] : i;
    all[i].for_each_operand([&](int value) {
      // A later section may be a loop, and read the value in each turn.
      const int end = section_of(tiled, value) == section ? until : std::max(until, tiled.section_ends[section] - 1);
      last_use[value] = std::max(last_use[value], end);
    });
  }

  const auto bytes_of = [&](const Instruction& instruction) -> int64_t {
    if (!instruction.has_value) return 0;
    const int64_t elements = tiled.capacity(instruction.extent);
    return instruction.kind == Kind::start ? std::max<int64_t>(2 * round_up(8 * elements, 64), sizeof(RowSum))
                                           : round_up(elements * block_element_size(instruction.type), 64);
  };
  std::multimap<int, int> live;  // by last use
  std::map<int64_t, std::vector<int64_t>> free_blocks;
  for (int i = 0; i < count; ++i) {
    for (; !live.empty() && live.begin()->first < i; live.erase(live.begin())) {
      const Instruction& dead = all[live.begin()->second];
      free_blocks[bytes_of(dead)].push_back(dead.block);
    }
    if (all[i].kept != not_kept) {
      all[i].block = std::exchange(tiled.scratch_bytes, tiled.scratch_bytes + bytes_of(all[i]));
      continue;
    }
    std::vector<int64_t>& fitting = free_blocks[bytes_of(all[i])];
    if (fitting.empty()) fitting.push_back(std::exchange(tiled.scratch_bytes, tiled.scratch_bytes + bytes_of(all[i])));
    all[i].block = fitting.back();
    fitting.pop_back();
    live.emplace(last_use[i], i);
  }
}

/// Long chains would fetch all of the next tile in their first strips, and stall. So only some links take a step.
void spread_fetching(TiledNest& tiled, int64_t steps) {
  std::vector<Link*> links;
  for (Instruction& instruction : tiled.instructions) {
    if (tiled.capacity(instruction.extent) != tiled.tile_capacity) continue;
    for (Link& link : instruction.links) links.push_back(&link);
  }
  const int64_t strips = std::max<int64_t>(tiled.tile_capacity / REEL_FOR_THIS_CPU(longest_strip_elements)(), 1);
  const int64_t per_strip = ceil_div(steps, strips);
  for (int64_t i = 0; i < std::ssize(links); ++i) links[i]->fetches = i * per_strip % std::ssize(links) < per_strip;
}

/// Shares the fetching of the next tile's memory among the instructions that compute on this one.
void plan_lookahead(TiledNest& tiled) {
  const LoopNest& nest = tiled.nest;
  constexpr int64_t cached_bytes = 512 << 10;
  if (nest.operand_bytes() < cached_bytes) return;
  size_t advancing = nest.rank() - 1;
  while (advancing > 0 && tiled.counts[advancing] == 1) --advancing;

  const auto is_whole_tile = [&](const Instruction& instruction) {
    return tiled.capacity(instruction.extent) == tiled.tile_capacity;
  };
  const auto computes = [&](const Instruction& instruction) {
    const Kind kind = instruction.kind;
    return kind == Kind::reduce ||
           (is_whole_tile(instruction) && (kind == Kind::apply || kind == Kind::chain || kind == Kind::fold));
  };
  int64_t sharers = 0;
  int64_t links = 0;
  for (const Instruction& instruction : tiled.instructions) {
    if (!computes(instruction)) continue;
    ++sharers;
    links += std::ssize(instruction.links);
  }
  // The processor keeps up with a single op, unless that is a sum down columns, whose tiles jump. As a chain, it has a
  // load and one more link.
  const bool jumps = links > 0 && tiled.is_side_by_side() && advancing >= nest.outer_rank;
  if (sharers < 2 && links <= 2 && !jumps) return;
  int64_t bytes = 0;
  for (Instruction& instruction : tiled.instructions) {
    if ((instruction.kind != Kind::load && instruction.kind != Kind::store) || !is_whole_tile(instruction)) continue;
    const Port& port = tiled.port_of(instruction);
    instruction.next_tile = tiled.steps[advancing] * port.strides[advancing] * element_size(port.dtype);
    bytes += instruction.next_tile != 0 ? tiled.tile_capacity * element_size(port.dtype) : 0;
  }
  spread_fetching(tiled, ceil_div(bytes, Lookahead::step_bytes));
  // What the chains do not fetch between their links is fetched between instructions.
  const int64_t left = ceil_div(bytes, Lookahead::step_bytes) - links * (tiled.tile_capacity / most_strip_elements);
  for (Instruction& instruction : tiled.instructions)
    instruction.fetch_steps = computes(instruction) && left > 0 ? ceil_div(left, sharers) : 0;
}

Instruction::Path path_of(const TiledNest& tiled, const Instruction& instruction) {
  using enum Instruction::Path;
  if (instruction.computes() && instruction.destination == no_port)
    return instruction.kind == Kind::reserve ? idle : in_block;
  if (instruction.is_direct) {
    const Port& port = tiled.port_of(instruction);
    if (port.per_row && tiled.nest.splits > 1) return general;
    bool moves = false;
    for (size_t d = 0; d < port.strides.size(); ++d) moves = moves || (port.strides[d] != 0 && tiled.counts[d] > 1);
    return instruction.may_borrow && !moves ? idle : direct;
  }
  const bool is_single_sum =
      instruction.op == Op::sum_of && is_floating_point(instruction.type) && tiled.group_capacity == 1;
  if (is_single_sum && instruction.kind == Kind::start) return start_sum;
  return is_single_sum && instruction.kind == Kind::finish ? finish_sum : general;
}

void choose_paths(TiledNest& tiled) {
  for (Instruction& instruction : tiled.instructions) {
    instruction.path = path_of(tiled, instruction);
    if (!instruction.is_direct) continue;
    const Port& port = tiled.port_of(instruction);
    instruction.element_bytes = element_size(port.dtype);
    for (const int64_t stride : port.strides) instruction.byte_strides.push_back(stride * instruction.element_bytes);
  }
}

}  // namespace

TiledNest::TiledNest(LoopNest arranged) : nest(std::move(arranged)), steps(nest.rank(), 1) {
  choose_tiles(*this);
  Emitter(*this).emit_all();
  form_chains(*this);
  choose_destinations(*this);
  keep_repeated_loads(*this);
  find_periodic_operands(*this);
  find_direct_accesses(*this);
  assign_blocks(*this);
  plan_lookahead(*this);
  choose_paths(*this);
}

}  // namespace reel::detail::cpu
