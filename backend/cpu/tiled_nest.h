#pragma once

#include <vector>

#include "reel/backend/cpu/blocks.h"
#include "reel/backend/cpu/chains.h"
#include "reel/compiler/schedule/loop_nest.h"

// A loop nest as the CPU's interpreter runs it: cut into tiles, and compiled to instructions that each work on a whole
// tile. So the cost of choosing a function is shared by a thousand elements, and intermediate values stay in the cache.
namespace reel::detail::cpu {

/// How many elements a value has.
enum class Extent : uint8_t {
  uniform,  ///< one, for the whole tile
  group,    ///< one for each of the nest's rows that a tile reaches; in elementwise work, each element is a row
  tile,
};

inline constexpr int no_port = -1;
inline constexpr int no_dim = -1;
inline constexpr int not_kept = -1;
inline constexpr int most_kept = 8;
/// A partial sum has its operand's precision, so it takes only this many terms.
inline constexpr int64_t most_partial_terms = 32;

/// Each instruction defines the value that has its number.
struct Instruction {
  enum class Kind : uint8_t {
    constant,
    number,
    position,
    mark,  ///< compares each position with its operand, which is uniform, as one does with a label
    load,
    load_bits,
    repeat,  ///< gives its operand a larger extent
    apply,
    chain,    ///< follows its links
    reserve,  ///< gives room for a value that the next chain writes
    zeros,
    start,  ///< gives a reduction's accumulators, which are the first operand of the next two
    fold,
    accumulate,  ///< adds its second operand to the partial sums that are its first; it always becomes a link
    settle,      ///< now and then folds partial sums, and clears them
    finish,
    reduce,  ///< does what start, fold and finish do, where a tile holds whole rows
    store,
    store_bits,
  };

  /// How a thread runs it. Rows of a thousand elements would otherwise spend a third of their time on bookkeeping.
  enum class Path : uint8_t {
    general,
    idle,       ///< its value is in its block, or in memory that all tiles share, and there is nothing to do
    in_block,   ///< it computes into its block
    direct,     ///< see `is_direct`
    start_sum,  ///< these two are for the accumulator of a single sum of reals
    finish_sum,
  };

  Kind kind;
  Extent extent;
  DType type;
  bool has_value = true;
  std::array<int, 3> operands{no_value, no_value, no_value};
  unsigned uniform = 0;  ///< a bit for each operand that is uniform, although the result is not
  int port = no_port;    ///< among the nest's inputs, or for a store its outputs
  /// An output that takes the value straight away wherever the tile is contiguous in it.
  int destination = no_port;
  /// Of a load or a repeat: wherever the tile is contiguous in the source, that serves as the block.
  bool may_borrow = false;
  /// Of a load or a store: its tile is always one number or one contiguous run, and needs no conversion.
  bool is_direct = false;
  /// Of a load whose rows are all the same, as a bias's are: its number among those. It has a block to itself, which
  /// often serves the next tile too.
  int kept = not_kept;
  int64_t block = 0;  ///< the offset in the scratch memory
  /// Of a load or a store: the bytes from a tile to the next, if that is worth fetching ahead.
  int64_t next_tile = 0;
  int64_t fetch_steps = 0;  ///< that the lookahead takes before it runs
  Path path = Path::general;
  /// Of a direct load or store: the bytes of an element, and those between neighbours in each dimension.
  int64_t element_bytes = 0;
  Strides byte_strides{};

  Op op = Op::input;  ///< that it applies or folds
  std::vector<Link> links{};
  Scalar constant = 0;
  TileStrides strides{};  ///< of a repeat
  BlockFunction function = nullptr;
  ChainFunction chain = nullptr;
  Loader load = nullptr;
  Storer store = nullptr;
  Reducer reduce{};

  [[nodiscard]] bool computes() const { return kind == Kind::apply || kind == Kind::chain || kind == Kind::reserve; }

  /// Calls `visit` with a reference to the number of each value that it reads, or that its links write.
  template <class Visit>
  void for_each_operand(const Visit& visit) {
    for (int& value : operands) {
      if (value != no_value) visit(value);
    }
    for (Link& link : links) {
      for (Link::Operand& operand : link.operands) {
        if (operand.number != no_value && operand.place != Link::Operand::Place::stash) visit(operand.number);
      }
    }
  }
};

struct TiledNest {
  explicit TiledNest(LoopNest arranged);

  /// Whether a tile's columns belong to different rows of the nest. If not, its rows may.
  [[nodiscard]] bool is_side_by_side() const { return column_dim < static_cast<int>(nest.outer_rank); }
  [[nodiscard]] int64_t capacity(Extent extent) const {
    return extent == Extent::uniform ? 1 : (extent == Extent::group ? group_capacity : tile_capacity);
  }
  /// Of a load or a store.
  [[nodiscard]] const Port& port_of(const Instruction& instruction) const {
    return (instruction.kind == Instruction::Kind::load ? nest.inputs : nest.outputs)[instruction.port];
  }

  LoopNest nest;
  /// The dimensions along which a tile's rows and columns run.
  int row_dim = no_dim;
  int column_dim = 0;
  Shape steps;         ///< a tile's size in each dimension
  Shape counts;        ///< tiles in each dimension
  int64_t groups = 1;  ///< tiles along the outer dimensions
  int64_t tiles_per_row = 1;
  int64_t group_capacity = 1;
  int64_t tile_capacity = 1;

  std::vector<Instruction> instructions;
  /// Where each section of the instructions ends. The first runs once. The others run for each group: the second once,
  /// the third for each tile of the group, the fourth once, and so on.
  std::vector<int> section_ends;
  int64_t scratch_bytes = 0;
};

}  // namespace reel::detail::cpu
