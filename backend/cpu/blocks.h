#pragma once

#include "reel/compiler/expr/graph.h"

// The vectorised loops that the interpreter strings together. A block is an array of one of the four math types.
namespace reel::detail::cpu {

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

using BlockFunction = void (*)(void* result, const void* a, const void* b, const void* c, int64_t count);
using Loader = void (*)(void* block, const void* memory, Tile tile, TileStrides strides);
using Storer = void (*)(void* memory, const void* block, Tile tile, TileStrides strides);

/// For any term but an input, a constant or a reduction. index_in_range takes the IndexGuard as `c`.
BlockFunction block_function(const Graph& graph, TermId id);
/// Gives a block of math_dtype(dtype).
Loader loader(DType dtype);
Storer storer(DType dtype, DType block_type);

/// Between a block of bools and a packed port, in which the tile starts at bit number `first`.
void load_bits(void* block, const std::byte* memory, int64_t first, Tile tile, TileStrides strides);
void store_bits(std::byte* memory, int64_t first, const void* block, Tile tile, TileStrides strides);

/// The running results of a reduction, for as many rows as a block has elements. Reals are added up in double.
struct Accumulators {
  void* values;
  int64_t* indices;
};

struct Reducer {
  void (*start)(Accumulators accumulators, int64_t count);
  /// Folds a whole block into one accumulator, or each of its columns into its own.
  void (*fold_all)(Accumulators accumulators, const void* block, const int64_t* indices, Tile tile);
  void (*fold_columns)(Accumulators accumulators, const void* block, const int64_t* indices, Tile tile);
  void (*finish)(void* block, Accumulators accumulators, int64_t count);
};
Reducer reducer(const Graph& graph, TermId id);

/// Calls `body` with the C++ type of a math dtype.
template <class Body>
auto dispatch_math(DType type, const Body& body) {
  if (type == float32) return body.template operator()<float>();
  if (type == float64) return body.template operator()<double>();
  if (type == int64) return body.template operator()<int64_t>();
  return body.template operator()<bool>();
}

/// The compiler vectorises loops over bytes, but not over bools.
template <class T>
using BlockElement = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

}  // namespace reel::detail::cpu
