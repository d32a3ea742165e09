#include "reel/compiler/schedule/memory_plan.h"

#include <algorithm>

#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

/// Sharing memory adds a dependency between two nodes, so up to this much is spent on not sharing small buffers.
constexpr int64_t unshared_bytes = 16 << 20;
/// Beside a buffer that exceeds all of that, only those of up to this size count as small.
constexpr int64_t small_beside_large = 1 << 20;
/// Searching for the lowest gap takes quadratic time, so only this many of the largest buffers get that.
constexpr size_t most_searched = 2048;

struct Lifetime {
  Device device;
  int64_t bytes = 0;
  int64_t first = INT64_MAX;
  int64_t last = -1;
  int64_t* offset = nullptr;
  bool is_placed = false;

  void cover(int64_t time) {
    first = std::min(first, time);
    last = std::max(last, time);
  }
};

std::vector<Lifetime> lifetimes_of(const Program& program, const std::vector<int64_t>& workspace_bytes,
                                   const MemoryPlacement& placement, MemoryPlan& plan) {
  std::vector<Lifetime> lifetimes;
  for (size_t b = 0; b < program.buffers.size(); ++b) {
    lifetimes.push_back(
        {.device = program.buffers[b].device, .bytes = program.buffers[b].bytes, .offset = &plan.offsets[b]});
  }
  const auto end = static_cast<int64_t>(program.nodes.size());
  for (int64_t time = 0; time < end; ++time) {
    const Node& node = program.nodes[time];
    // Host work runs before the GPU's.
    const bool goes_first = program.is_host_work(node);
    for (const Use& use : node.uses()) {
      if (!use.defined()) continue;
      Lifetime& lifetime = lifetimes[use.buffer];
      const bool is_external = program.buffers[use.buffer].kind == Buffer::Kind::external;
      lifetime.cover(time);
      if (is_external || (goes_first && lifetime.device.is_cuda())) lifetime.cover(0);
      if (is_external && use.writes()) lifetime.cover(end);
    }
    if (workspace_bytes[time] > 0)
      lifetimes.push_back({node.device, workspace_bytes[time], time, time, &plan.workspace_offsets[time]});
  }
  const std::vector<bool> is_visible = program.visible();
  for (size_t b = 0; b < program.buffers.size(); ++b) {
    const bool is_staged = b < placement.is_staged.size() && placement.is_staged[b];
    if (const auto found = placement.gradients.offsets.find(static_cast<int>(b));
        found != placement.gradients.offsets.end()) {
      lifetimes[b].cover(end);
      lifetimes[b].is_placed = true;
      plan.offsets[b] = found->second;
    } else if (is_visible[b] && !is_staged) {
      lifetimes[b].last = -1;
    } else if (is_visible[b] && program.buffers[b].kind == Buffer::Kind::temporary) {
      lifetimes[b].cover(end);
    }
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.last < 0; });
  for (Lifetime& lifetime : lifetimes) lifetime.bytes = round_up(lifetime.bytes, arena_alignment);
  return lifetimes;
}

/// Puts each at the first offset where it overlaps none that is live at the same time. Returns the end of them all.
int64_t place_in_lowest_gaps(std::span<const Lifetime> lifetimes) {
  struct Placed {
    int64_t offset;
    int64_t end;
    int64_t first;
    int64_t last;
  };
  std::vector<Placed> by_offset;
  int64_t end = 0;
  for (const Lifetime& lifetime : lifetimes) {
    int64_t offset = lifetime.is_placed ? *lifetime.offset : 0;
    for (const Placed& other : lifetime.is_placed ? std::span<const Placed>() : by_offset) {
      if (other.last < lifetime.first || lifetime.last < other.first) continue;
      if (offset + lifetime.bytes <= other.offset) break;
      offset = std::max(offset, other.end);
    }
    *lifetime.offset = offset;
    by_offset.insert(std::ranges::lower_bound(by_offset, offset, {}, &Placed::offset),
                     {offset, offset + lifetime.bytes, lifetime.first, lifetime.last});
    end = std::max(end, offset + lifetime.bytes);
  }
  return end;
}

/// The same, but better than in the given order. It tries that of bytes times duration, and, a few times over, letting
/// the one that ends highest go first.
int64_t place_in_best_order(std::span<Lifetime> lifetimes) {
  constexpr size_t most_rounds = 24;
  constexpr size_t most_comparisons = 1 << 21;
  // Another order changes which nodes may run side by side, so it has to save one part in this many.
  constexpr int64_t least_share = 128;
  const auto is_shared = [](const Lifetime& lifetime) { return lifetime.last != INT64_MAX; };
  const auto movable = std::ranges::find(lifetimes, false, &Lifetime::is_placed);
  int64_t least = place_in_lowest_gaps(lifetimes);
  const size_t rounds = std::min(most_rounds, most_comparisons / (lifetimes.size() * lifetimes.size()));
  if (movable == lifetimes.end() || rounds == 0) return least;

  std::vector<Lifetime> best(lifetimes.begin(), lifetimes.end());
  std::vector<Lifetime> by_area = best;
  const auto try_order = [&](std::span<const Lifetime> order) {
    const int64_t end = place_in_lowest_gaps(order);
    if (end >= least - least / least_share) return;
    least = end;
    best.assign(order.begin(), order.end());
  };
  for (size_t round = 0; round < rounds; ++round) {
    const auto highest = std::ranges::max_element(movable, lifetimes.end(), {}, [&](const Lifetime& lifetime) {
      return is_shared(lifetime) ? *lifetime.offset + lifetime.bytes : 0;
    });
    if (highest == movable) break;
    std::rotate(movable, highest, highest + 1);
    try_order(lifetimes);
  }
  std::ranges::stable_sort(by_area.begin() + (movable - lifetimes.begin()), by_area.end(), std::greater(),
                           [&](const Lifetime& lifetime) {
                             return is_shared(lifetime) ? lifetime.bytes * (lifetime.last - lifetime.first + 1) : 0;
                           });
  try_order(by_area);
  return place_in_lowest_gaps(best);
}

/// Goes through time, and gives each the smallest place that has been freed, or a new one from `end` on.
int64_t place_in_freed(std::span<Lifetime> lifetimes, int64_t end) {
  std::ranges::stable_sort(lifetimes, {}, &Lifetime::first);
  std::multimap<int64_t, int64_t> free_by_bytes;
  std::multimap<int64_t, std::pair<int64_t, int64_t>> taken_until;
  for (const Lifetime& lifetime : lifetimes) {
    while (!taken_until.empty() && taken_until.begin()->first < lifetime.first)
      free_by_bytes.insert(taken_until.extract(taken_until.begin()).mapped());
    std::pair place(lifetime.bytes, end);
    if (const auto found = free_by_bytes.lower_bound(lifetime.bytes); found != free_by_bytes.end()) {
      place = *found;
      free_by_bytes.erase(found);
    } else {
      end += lifetime.bytes;
    }
    *lifetime.offset = place.second;
    taken_until.emplace(lifetime.last, place);
  }
  return end;
}

/// Returns the bytes of the device's arena.
int64_t place(std::vector<Lifetime> lifetimes, int64_t gradient_bytes) {
  // An empty buffer that is always live keeps others from lying across the end of the gradient block.
  int64_t block_end = gradient_bytes;
  lifetimes.push_back({lifetimes[0].device, 0, 0, INT64_MAX, &block_end, true});
  std::ranges::stable_sort(lifetimes, std::greater(),
                           [](const Lifetime& lifetime) { return std::pair(lifetime.is_placed, lifetime.bytes); });
  int64_t spare = lifetimes[0].device.is_cpu() ? -1 : unshared_bytes;
  const int64_t most =
      std::ranges::max(lifetimes, {}, &Lifetime::bytes).bytes > unshared_bytes ? small_beside_large : unshared_bytes;
  for (auto lifetime = lifetimes.rbegin(); !lifetime->is_placed && lifetime->bytes <= std::min(spare, most);
       ++lifetime) {
    spare -= lifetime->bytes;
    lifetime->first = 0;
    lifetime->last = INT64_MAX;
  }
  const auto placed = static_cast<size_t>(std::ranges::count_if(lifetimes, &Lifetime::is_placed));
  const size_t searched = std::min(lifetimes.size(), placed + most_searched);
  const std::span all(lifetimes);
  return place_in_freed(all.subspan(searched), place_in_best_order(all.first(searched))) - gradient_bytes;
}

}  // namespace

GradientBlocks GradientBlocks::of(const Program& program) {
  GradientBlocks blocks;
  for (const Node& node : program.nodes) {
    for (const Use& use : node.uses()) {
      if (!use.defined() || program.buffers[use.buffer].kind != Buffer::Kind::gradient) continue;
      int64_t& end = blocks.bytes[program.buffers[use.buffer].device.index()];
      if (blocks.offsets.try_emplace(use.buffer, end).second)
        end += round_up(program.buffers[use.buffer].bytes, arena_alignment);
    }
  }
  return blocks;
}

int64_t GradientBlocks::bytes_on(Device device) const {
  const auto found = bytes.find(device.index());
  return found != bytes.end() ? found->second : 0;
}

MemoryPlan plan_memory(const Program& program, const std::vector<int64_t>& workspace_bytes,
                       const MemoryPlacement& placement) {
  MemoryPlan plan{std::vector<int64_t>(program.buffers.size(), -1), std::vector<int64_t>(program.nodes.size(), -1), {}};
  std::map<int, std::vector<Lifetime>> by_device;
  for (const Lifetime& lifetime : lifetimes_of(program, workspace_bytes, placement, plan))
    by_device[lifetime.device.index()].push_back(lifetime);
  for (auto& [index, lifetimes] : by_device) {
    const Device device = lifetimes[0].device;
    plan.arena_bytes.emplace_back(device, place(std::move(lifetimes), placement.gradients.bytes_on(device)));
  }
  return plan;
}

}  // namespace reel::detail
