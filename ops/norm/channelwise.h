#pragma once

#include "reel/ops/norm/normalize.h"

namespace reel::detail {

/// Group norm by way of sums for each sample and channel. Null unless the channels are innermost in `input`: a group is
/// then a few neighbours in each of many places, which no loop over its elements reads well.
const NormKernels* channelwise_group_norm(const Tensor& input);

}  // namespace reel::detail
