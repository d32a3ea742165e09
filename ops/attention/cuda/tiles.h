#pragma once

#include "reel/ops/attention/cuda/tile_problem.kernel.h"
#include "reel/ops/attention/routes.h"

namespace reel::detail {

/// Whether the current GPU has tile kernels that suit a call in a half type. `bias` is what its mask and visibility
/// become for them. They read sizes as arguments, so new lengths cost no compiling.
bool suits_attention_tiles(const AttentionCall& call, tile::Bias bias);

}  // namespace reel::detail
