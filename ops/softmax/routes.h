#pragma once

#include "reel/compiler/expr/formula.h"

namespace reel::detail {

/// The recorded softmax or log_softmax over `dims`, or an undefined tensor if cuDNN cannot take this layout.
/// `gradient` maps the output and its gradient to the input's, and serves under create_graph.
Tensor cudnn_softmax(const Tensor& input, const Dims& dims, bool logarithm, const Formula& gradient);

}  // namespace reel::detail
