#pragma once

#include <functional>
#include <string_view>

#include "workloads.h"

namespace reel::bench {

/// zero_grad, forward, loss, backward and optimizer step on a batch. Returns the loss.
using Step = std::function<Tensor(const std::vector<Tensor>& batch)>;

/// `mode` is "eager" or "capture".
Step make_step(const Workload& work, std::string_view mode);

/// The wall time of one call of `work`, averaged over `count` calls and including the device's share.
double milliseconds(const std::function<void()>& work, int count);

}  // namespace reel::bench
