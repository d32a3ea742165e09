#include "reel/runtime/slow_paths.h"

#include <mutex>
#include <set>

#include "reel/tensor/error.h"

namespace reel::detail {
namespace {

struct Notes {
  std::mutex mutex;
  std::set<std::string> lines;
};

Notes& notes() {
  static auto* all = new Notes;
  return *all;
}

}  // namespace

void note_slow_path(std::string_view op, std::string_view cause) {
  const std::scoped_lock lock(notes().mutex);
  notes().lines.insert(fmt::format("slow: {}: {}\n", op, cause));
}

std::string slow_path_report() {
  const std::scoped_lock lock(notes().mutex);
  std::string report;
  for (const std::string& line : notes().lines) report += line;
  return report;
}

}  // namespace reel::detail
