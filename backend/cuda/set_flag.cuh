#pragma once

namespace reel::detail {

/// Tells the host, through pinned memory, how far a stream or a graph has come.
__global__ void set_flag(volatile int* flag, int value) { *flag = value; }

}  // namespace reel::detail
