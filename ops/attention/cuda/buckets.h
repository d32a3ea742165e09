#pragma once

#include <optional>

#include "reel/ops/attention/routes.h"

namespace reel::detail {

/// cuDNN compiles kernels for each pair of lengths, which takes as long as thousands of calls. So while a model's
/// lengths keep changing, a pair that is new is padded to a bucket: this gives that call, with more queries than were
/// asked for. Nothing if the call should run as it is.
std::optional<AttentionCall> padded_to_bucket(const AttentionCall& call);

}  // namespace reel::detail
