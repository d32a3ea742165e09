#pragma once

#include "reel/compiler/expr/formula.h"

// The shapes that evaluate() works with.
namespace reel::detail {

/// What `shape` and the tensors among `inputs` broadcast to.
Shape broadcast_shape(const char* op, const Inputs& inputs, Shape shape = {});

/// The shape of an output that is per row.
Shape row_shape(Shape shape, const Dims& over);

}  // namespace reel::detail
