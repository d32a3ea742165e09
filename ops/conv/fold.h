#pragma once

#include "reel/ops/conv/fold.kernel.h"
#include "reel/ops/conv/primitive.h"

namespace reel::detail {

/// How the input or the weight is folded.
struct FoldedArray {
  Fold fold;
  FoldShape shape;
  Layout layout;  ///< of the folded array
};

/// One way to give a convolution more channels. fold.kernel.h explains.
struct Folding {
  FoldedArray input;
  FoldedArray weight;
};

/// Those that are worth timing: none unless the channels come last and suit tensor cores badly. `operands` are as for
/// the GPU.
std::vector<Folding> foldings_of(const Convolution& convolution, Uses operands);

}  // namespace reel::detail
