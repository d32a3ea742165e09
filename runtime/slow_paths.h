#pragma once

#include <string>
#include <string_view>

namespace reel::detail {

/// Notes that `op` has fallen to a much slower kernel, for system_report() and the profiler. `cause` says why, and
/// what would help. Keep sizes out of it, so that repeats are noted once.
void note_slow_path(std::string_view op, std::string_view cause);

/// A line for each note of this process.
std::string slow_path_report();

}  // namespace reel::detail
