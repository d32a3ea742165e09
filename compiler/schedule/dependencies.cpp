#include "reel/compiler/schedule/dependencies.h"

#include <algorithm>

namespace reel::detail {
namespace {

/// The search takes quadratic time, so longer lists simply run in order.
constexpr size_t most_searched = 20'000;

bool conflict(const std::vector<MemoryRange>& first, const std::vector<MemoryRange>& second) {
  return std::any_of(first.begin(), first.end(), [&](const MemoryRange& a) {
    return std::any_of(second.begin(), second.end(), [&](const MemoryRange& b) {
      return (a.is_write || b.is_write) && a.begin < b.end && b.begin < a.end;
    });
  });
}

}  // namespace

std::vector<std::vector<size_t>> find_dependencies(const std::vector<std::vector<MemoryRange>>& ranges) {
  std::vector<std::vector<size_t>> dependencies(ranges.size());
  if (ranges.size() > most_searched) {
    for (size_t i = 1; i < ranges.size(); ++i) dependencies[i] = {i - 1};
    return dependencies;
  }
  std::vector<std::vector<uint64_t>> ancestors(ranges.size());  // as sets of bits
  for (size_t i = 0; i < ranges.size(); ++i) {
    ancestors[i].resize(i / 64 + 1);
    for (size_t earlier = i; earlier-- > 0;) {
      const uint64_t bit = uint64_t{1} << earlier % 64;
      if ((ancestors[i][earlier / 64] & bit) != 0 || !conflict(ranges[earlier], ranges[i])) continue;
      dependencies[i].push_back(earlier);
      ancestors[i][earlier / 64] |= bit;
      for (size_t word = 0; word < ancestors[earlier].size(); ++word) ancestors[i][word] |= ancestors[earlier][word];
    }
  }
  return dependencies;
}

}  // namespace reel::detail
