#pragma once

#include "reel/compiler/expr/formula.h"
#include "reel/runtime/route.h"

namespace reel::detail {

/// Gives the recorded softmax or log_softmax of `input` as `dtype`. `gradient` maps the output and its gradient to the
/// input's, and serves under create_graph.
using SoftmaxRoute =
    Route<Tensor(const Tensor& input, DType dtype, const Dims& dims, bool logarithm, const Formula& gradient)>;
inline constinit SoftmaxRoute softmax_route;

}  // namespace reel::detail
