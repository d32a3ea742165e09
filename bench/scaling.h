#pragma once

namespace reel::bench {

/// Prints the time and memory of a forward and backward pass through tapes and sequences of growing length.
void measure_scaling();

}  // namespace reel::bench
