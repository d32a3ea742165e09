#include "reel/compiler/schedule/memory_plan.h"

#include <algorithm>

#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

/// Sharing memory adds a dependency between two nodes, so up to this much is spent on not sharing small buffers.
constexpr int64_t unshared_bytes = 16 << 20;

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
                                   const GradientBlocks& gradients, MemoryPlan& plan) {
  std::vector<Lifetime> lifetimes;
  for (size_t b = 0; b < program.buffers.size(); ++b) {
    lifetimes.push_back(
        {.device = program.buffers[b].device, .bytes = program.buffers[b].bytes, .offset = &plan.offsets[b]});
  }
  const auto end = static_cast<int64_t>(program.nodes.size());
  for (int64_t time = 0; time < end; ++time) {
    const Node& node = program.nodes[time];
    for (const Use& use : node.uses()) {
      if (!use.defined()) continue;
      Lifetime& lifetime = lifetimes[use.buffer];
      const bool is_argument = program.buffers[use.buffer].kind == Buffer::Kind::argument;
      lifetime.cover(time);
      if (is_argument || (program.is_host_work(node) && lifetime.device.is_cuda())) lifetime.cover(0);
      if (is_argument && use.writes()) lifetime.cover(end);
    }
    if (workspace_bytes[time] > 0)
      lifetimes.push_back({node.device, workspace_bytes[time], time, time, &plan.workspace_offsets[time]});
  }
  for (const Use& result : program.results) {
    if (!result.defined()) continue;
    lifetimes[result.buffer].cover(end);
    if (program.buffers[result.buffer].kind == Buffer::Kind::argument) lifetimes[result.buffer].cover(0);
  }
  for (size_t b = 0; b < program.buffers.size(); ++b) {
    const Buffer& buffer = program.buffers[b];
    if (gradients.offsets.contains(static_cast<int>(b))) {
      lifetimes[b].cover(end);
      lifetimes[b].is_placed = true;
      plan.offsets[b] = gradients.offsets.at(static_cast<int>(b));
    } else if (!buffer.is_in_arena()) {
      lifetimes[b].last = -1;
    }
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.last < 0; });
  for (Lifetime& lifetime : lifetimes) lifetime.bytes = round_up(lifetime.bytes, arena_alignment);
  return lifetimes;
}

/// The first offset at which `lifetime` overlaps no buffer that is live at the same time.
int64_t lowest_gap(const Lifetime& lifetime, const std::vector<const Lifetime*>& by_offset) {
  int64_t offset = 0;
  for (const Lifetime* other : by_offset) {
    if (other->device != lifetime.device || other->last < lifetime.first || lifetime.last < other->first) continue;
    if (offset + lifetime.bytes <= *other->offset) break;
    offset = std::max(offset, *other->offset + other->bytes);
  }
  return offset;
}

}  // namespace

MemoryPlan plan_memory(const Program& program, const std::vector<int64_t>& workspace_bytes,
                       const GradientBlocks& gradients) {
  MemoryPlan plan{std::vector<int64_t>(program.buffers.size(), -1), std::vector<int64_t>(program.nodes.size(), -1), {}};
  std::vector<Lifetime> lifetimes = lifetimes_of(program, workspace_bytes, gradients, plan);
  // An empty buffer that is always live keeps others from lying across the end of a gradient block.
  std::map<int, int64_t> block_ends;
  for (const auto& [device, bytes] : gradients.bytes)
    lifetimes.push_back({device, 0, 0, INT64_MAX, &(block_ends[device.index()] = bytes), true});
  std::stable_sort(lifetimes.begin(), lifetimes.end(), [](const Lifetime& a, const Lifetime& b) {
    return std::pair(a.is_placed, a.bytes) > std::pair(b.is_placed, b.bytes);
  });
  int64_t spare = unshared_bytes;
  for (auto lifetime = lifetimes.rbegin(); lifetime != lifetimes.rend() && lifetime->bytes <= spare; ++lifetime) {
    if (lifetime->device.is_cpu() || lifetime->is_placed) continue;
    spare -= lifetime->bytes;
    lifetime->first = 0;
    lifetime->last = INT64_MAX;
  }

  std::vector<const Lifetime*> by_offset;
  for (const Lifetime& lifetime : lifetimes) {
    const int64_t offset = lifetime.is_placed ? *lifetime.offset : lowest_gap(lifetime, by_offset);
    *lifetime.offset = offset;
    by_offset.insert(std::partition_point(by_offset.begin(), by_offset.end(),
                                          [&](const Lifetime* other) { return *other->offset < offset; }),
                     &lifetime);

    auto arena = std::find_if(plan.arena_bytes.begin(), plan.arena_bytes.end(),
                              [&](const auto& entry) { return entry.first == lifetime.device; });
    if (arena == plan.arena_bytes.end()) arena = plan.arena_bytes.insert(arena, {lifetime.device, 0});
    arena->second = std::max(arena->second, offset + lifetime.bytes - block_ends[lifetime.device.index()]);
  }
  return plan;
}

}  // namespace reel::detail
