#pragma once

#include "reel/ops/embedding/embedding.h"

namespace reel::detail {

/// embedding(), as part of `op`, which an index that is out of range is then reported for.
Tensor look_up_rows(const char* op, const Tensor& input, const Tensor& weight, const EmbeddingOptions& options);

}  // namespace reel::detail
