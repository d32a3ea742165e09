#pragma once

#include "reel/tensor/tensor.h"

namespace reel::detail {

/// Attention of one query to a cache, at the cost of its filled length. The tensors are [batch, heads, length, size] in
/// a half type, with aligned rows; `lengths`, if defined, is int64 [batch or 1, 1, 1, 1]. Undefined if cuDNN would be
/// faster, or the head size does not suit. Nothing is recorded.
Tensor attend_one_query(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& lengths,
                        double scale);

}  // namespace reel::detail
