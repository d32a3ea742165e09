#pragma once

#include "reel/backend/cpu/isa.h"
#include "reel/ops/linear/primitive.h"

namespace reel::detail::cpu {

/// The most elements that one of the matrices spans in memory.
inline constexpr int64_t tiny_extent = 64;

/// From the first element of such a matrix to its last.
constexpr int64_t extent_of(const MatrixWalk& walk, int64_t rows, int64_t columns) {
  return walk.transposed ? (columns - 1) * walk.leading + rows : (rows - 1) * walk.leading + columns;
}

/// Whether the node is a batch of plain products, each of which is less work than a call to another kernel.
bool is_batch_of_tiny(const Node& product);

/// Computes products [begin, end) of such a batch, with one in each lane.
template <Isa isa>
void multiply_in_lanes(const ProductShape& shape, DType dtype, const Run& run, int64_t begin, int64_t end);

}  // namespace reel::detail::cpu
