#pragma once

#include <span>
#include <string>

namespace reel::bench {

/// `reel-bench ops`, given the arguments that follow those words. Returns the exit status.
int run_ops(std::span<const std::string> args);

}  // namespace reel::bench
