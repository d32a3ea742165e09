#include "reel/ops/elementwise/require.h"

#include "reel/backend/portable/launch.h"
#include "reel/ops/elementwise/require.kernel.h"

namespace reel::detail {

void require(const Tensor& condition, const char* message) {
  launch_kernel({message, condition.numel()}, Require{-1}, condition.flatten(), IndexGuard{});
}

void require_each(const Tensor& condition, const char* message) {
  launch_kernel({message, condition.numel()}, Require{-2}, condition.flatten(), IndexGuard{});
}

}  // namespace reel::detail
