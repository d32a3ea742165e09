#pragma once

#include <list>
#include <vector>

#include "reel/runtime/plan.h"

namespace reel::detail::capture {

/// The CUDA graphs of one program. A graph holds addresses, so there is one for each set of them that recurs.
class GraphCache {
 public:
  /// Null the first time that `addresses` are seen. After that the place of their graph, which the caller fills.
  PlanPtr* find(const std::vector<std::byte*>& addresses) {
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->addresses != addresses) continue;
      entries_.splice(entries_.begin(), entries_, entry);
      return &entry->graph;
    }
    if (entries_.size() == most_entries) entries_.pop_back();
    entries_.push_front({addresses, nullptr});
    return nullptr;
  }

  void clear() { entries_.clear(); }

 private:
  static constexpr size_t most_entries = 64;

  struct Entry {
    std::vector<std::byte*> addresses;
    PlanPtr graph;
  };

  std::list<Entry> entries_;  ///< the most recently used first
};

}  // namespace reel::detail::capture
