#pragma once

#include "reel/ops/attention/cuda/frontend.h"

namespace reel::detail {

/// Whether the current GPU has tile kernels for attention that suit this, if there is no mask or dropout. A count of
/// keys on one side that is negative, or beyond all keys, is no limit.
bool suits_attention_tiles(int64_t widest_head, int64_t keys, int64_t keys_before, int64_t keys_after);

/// Whether they then also take the mask as a bias.
bool bias_suits_attention_tiles(int64_t score_count, int64_t keys, bool is_trained);

/// Whether they take both passes of a problem, of which only the inputs and the bias's gradient need be set. They read
/// sizes as arguments, so new lengths cost no compiling.
bool tiles_take(const cuda::AttentionProblem& problem);

}  // namespace reel::detail
