#pragma once

#include "reel/compiler/ir/program.h"

// The changes to regions that several passes make.
namespace reel::detail {

/// Whether the node is a map that can be joined with others.
bool is_fusable(const Node& node);

/// Whether the node is a map with one output, each element of whose buffer follows from those at the same place in
/// whole other buffers.
bool pairs_whole_buffers(const Program& program, const Node& node);

/// Whether two uses of one buffer have no element in common.
bool are_apart(const Use& a, const Use& b);

/// Makes room for `count` new nodes on each side of the chosen ones, until Program::close_gaps.
void open_gaps(Program& program, size_t count, bool (*is_chosen)(const Node&));

/// Adds a buffer that holds `dense`, at other sizes too.
int add_buffer_for(Program& program, const Layout& dense, Device device);

/// Adds a buffer of the same size, on the same device.
int add_twin_of(Program& program, int buffer);

/// The size rule for a dense column, which is repeated across `matrix`.
template <DType Type>
Layout down_rows(const Layout& matrix) {
  return {matrix.shape, {1, 0}, 0, Type};
}

/// The same region, but it reads `port` instead of computing `term`.
Region with_read(const Region& region, TermId term, const Port& port);

/// The same work over `space`, for a region without rows. `own` is one of its ports, and `seen` the same elements of
/// memory as a region over `space` addresses them. Nothing if its other ports have no strides in that space.
std::optional<Region> moved_to(const Region& region, const Shape& space, const Port& own, const Port& seen);

/// Output number `index` alone, computed from the inputs and the outputs that are per row, with no reduction. With
/// `uses_all_outputs` it starts from any other output that lies on the way.
std::optional<Region> recipe_for(const Region& region, size_t index, bool uses_all_outputs = false);

/// The bool term that follows from input number `position` and constants, if the graph needs no more of that input.
TermId sole_test_of(const Graph& graph, size_t position);

}  // namespace reel::detail
