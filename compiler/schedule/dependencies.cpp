#include "reel/compiler/schedule/dependencies.h"

#include <algorithm>
#include <array>
#include <map>

namespace reel::detail {
namespace {

/// Who last wrote each address, and who has read it since.
class LastAccesses {
 public:
  /// Adds the nodes that `range` conflicts with.
  void find_conflicts(const MemoryRange& range, std::vector<size_t>& nodes) {
    for (auto run = split(range.begin), end = split(range.end); run != end; ++run) {
      if (run->second.writer != nobody) nodes.push_back(run->second.writer);
      if (range.is_write) nodes.insert(nodes.end(), run->second.readers.begin(), run->second.readers.end());
    }
  }

  void note(const MemoryRange& range, size_t node) {
    const auto first = split(range.begin);
    const auto end = split(range.end);
    if (range.is_write && first != end) {
      runs_.erase(std::next(first), end);
      first->second = {node, {}};
    }
    for (auto run = first; run != end && !range.is_write; ++run) run->second.readers.push_back(node);
  }

 private:
  static constexpr size_t nobody = SIZE_MAX;
  struct Users {
    size_t writer = nobody;
    std::vector<size_t> readers{};
  };
  using Runs = std::map<uintptr_t, Users>;  ///< each lasts until the next begins

  Runs::iterator split(uintptr_t address) {
    const auto before = std::prev(runs_.upper_bound(address));
    return before->first == address ? before : runs_.emplace_hint(std::next(before), address, before->second);
  }

  Runs runs_{{0, {}}};
};

/// Those among the last few thousand nodes that a node follows, directly or not. An edge to one of them is redundant.
class RecentAncestors {
 public:
  explicit RecentAncestors(size_t node) : newest_(node / 64) {}

  [[nodiscard]] bool contains(size_t node) const {
    return is_recent(node / 64) && (words_[node / 64 % words] >> node % 64 & 1) != 0;
  }

  void add(size_t node, const RecentAncestors& its) {
    if (!is_recent(node / 64)) return;
    words_[node / 64 % words] |= uint64_t{1} << node % 64;
    for (size_t word = its.newest_ + 1; word-- > 0 && is_recent(word);)
      words_[word % words] |= its.words_[word % words];
  }

 private:
  static constexpr size_t words = 64;
  [[nodiscard]] bool is_recent(size_t word) const { return word + words > newest_; }

  size_t newest_;
  std::array<uint64_t, words> words_{};
};

}  // namespace

std::vector<std::vector<size_t>> find_dependencies(const std::vector<std::vector<MemoryRange>>& ranges) {
  std::vector<std::vector<size_t>> dependencies(ranges.size());
  std::vector<RecentAncestors> ancestors;
  LastAccesses accesses;
  for (size_t i = 0; i < ranges.size(); ++i) {
    std::vector<size_t> conflicts;
    for (const MemoryRange& range : ranges[i]) accesses.find_conflicts(range, conflicts);
    for (const MemoryRange& range : ranges[i]) accesses.note(range, i);
    std::ranges::sort(conflicts, std::greater());
    conflicts.erase(std::unique(conflicts.begin(), conflicts.end()), conflicts.end());

    RecentAncestors& own = ancestors.emplace_back(i);
    for (const size_t earlier : conflicts) {
      if (own.contains(earlier)) continue;
      dependencies[i].push_back(earlier);
      own.add(earlier, ancestors[earlier]);
    }
  }
  return dependencies;
}

}  // namespace reel::detail
