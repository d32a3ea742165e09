#pragma once

#include "reel/backend/cpu/isa.h"
#include "reel/compiler/expr/graph.h"

// The vectorised loops that the interpreter strings together. A block is an array of one of the four math types.
namespace reel::detail::cpu {

/// A block holds a bool as wide as a float, so that a comparison and a choice need no packing.
template <class T>
using BlockElement = std::conditional_t<std::is_same_v<T, bool>, int32_t, T>;
inline int64_t block_element_size(DType type) { return type == bool_ ? 4 : element_size(type); }

/// A rectangle of elements, held row by row in a block.
struct Tile {
  int64_t rows = 1;
  int64_t columns = 1;

  [[nodiscard]] int64_t size() const { return rows * columns; }
};

/// Where a tile's elements lie in memory.
struct TileStrides {
  int64_t row = 0;
  int64_t column = 0;
};

/// If bit i of `uniform` is set, operand i is one value for all elements. `result` may be an operand.
using BlockFunction = void (*)(void* result, const void* a, const void* b, const void* c, int64_t count,
                               unsigned uniform);
using Loader = void (*)(void* block, const void* memory, Tile tile, TileStrides strides);
using Storer = void (*)(void* memory, const void* block, Tile tile, TileStrides strides);

/// For any term but an input, a constant or a reduction. index_in_range takes the IndexGuard as `c`.
BlockFunction block_function(const Graph& graph, TermId id);

/// Whether vector_function() has it. The others are rare, and go element by element.
constexpr bool has_vector_form(Op op, bool is_real) {
  if (op == Op::pow) return is_real;
  return !is_special_function(op) && op != Op::sinh && op != Op::cosh && op != Op::fmod && op != Op::remainder &&
         op != Op::floor_div && op != Op::trunc_div && op != Op::gcd && op != Op::index_in_range;
}
template <Isa isa>
BlockFunction vector_function(const Graph& graph, TermId id);
template <Isa isa>
void random_bits(void* result, const void* seeds, const void* offsets, const void* indices, int64_t count,
                 unsigned uniform);

/// Gives a block of math_dtype(dtype).
template <Isa isa>
Loader loader(DType dtype);
/// Loads from another block.
template <Isa isa>
Loader block_loader(DType block_type);
template <Isa isa>
Storer storer(DType dtype, DType block_type);
/// Fills a block of int64 with the offsets of a tile that starts at `first`.
template <Isa isa>
void load_positions(void* block, int64_t first, Tile tile, TileStrides strides);

/// Between a block of bools and a packed port, in which the tile starts at bit number `first`.
template <Isa isa>
void load_bits(void* block, const std::byte* memory, int64_t first, Tile tile, TileStrides strides);
template <Isa isa>
void store_bits(std::byte* memory, int64_t first, const void* block, Tile tile, TileStrides strides);

/// The running results of a reduction, for several rows of a region. Reals are added up in double.
struct Accumulators {
  void* values;
  int64_t* indices;
};

struct Reducer {
  using Fold = void (*)(Accumulators accumulators, const void* block, const int64_t* indices, Tile tile);

  void (*start)(Accumulators accumulators, int64_t count);
  /// Each of a tile's rows, or each of its columns, goes into an accumulator of its own.
  Fold fold_rows;
  Fold fold_columns;
  void (*finish)(void* block, Accumulators accumulators, int64_t count);
  /// All three steps at once, for a single tile. Null if the op has indices.
  void (*reduce_rows)(void* results, const void* block, Tile tile) = nullptr;
  void (*reduce_columns)(void* results, const void* block, Tile tile) = nullptr;
};
template <Isa isa>
Reducer reducer(Op op, DType operand_type);

/// Calls `body` with the C++ type of a math dtype.
template <class Body>
auto dispatch_math(DType type, const Body& body) {
  if (type == float32) return body.template operator()<float>();
  if (type == float64) return body.template operator()<double>();
  if (type == int64) return body.template operator()<int64_t>();
  return body.template operator()<bool>();
}

/// Whether a function with that typing takes operands of type T.
template <class T>
constexpr bool takes(Typing typing) {
  return typing == Typing::real      ? std::is_floating_point_v<T>
         : typing == Typing::logical ? std::is_same_v<T, bool>
         : typing == Typing::integer ? std::is_same_v<T, int64_t>
                                     : !std::is_same_v<T, bool>;
}

}  // namespace reel::detail::cpu
