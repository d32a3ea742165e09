#include <algorithm>

#include "reel/capture/passes.h"
#include "reel/tensor/layout.h"

namespace reel::detail::capture {
namespace {

constexpr int64_t alignment = 256;
/// Sharing memory makes one instruction wait for another, so up to this much is spent on not sharing small buffers.
constexpr int64_t unshared_bytes = 16 << 20;

struct Lifetime {
  Device device;
  int64_t bytes = 0;
  int64_t first = INT64_MAX;
  int64_t last = -1;
  int64_t* offset = nullptr;

  void cover(int64_t time) {
    first = std::min(first, time);
    last = std::max(last, time);
  }
};

std::vector<Lifetime> lifetimes_of(const Program& program, const std::vector<int64_t>& workspace_bytes,
                                   MemoryPlan& plan) {
  std::vector<Lifetime> lifetimes;
  for (size_t b = 0; b < program.buffers.size(); ++b) {
    lifetimes.push_back(
        {.device = program.buffers[b].device, .bytes = program.buffers[b].bytes, .offset = &plan.offsets[b]});
  }
  const auto end = static_cast<int64_t>(program.instructions.size());
  for (int64_t time = 0; time < end; ++time) {
    const Instruction& instruction = program.instructions[time];
    for (const Use& use : instruction.uses) {
      if (use.buffer == none) continue;
      Lifetime& lifetime = lifetimes[use.buffer];
      const bool is_argument = program.buffers[use.buffer].kind == Buffer::Kind::argument;
      lifetime.cover(time);
      if (is_argument || (instruction.is_host_work && lifetime.device.is_cuda())) lifetime.cover(0);
      if (is_argument && use.writes()) lifetime.cover(end);
    }
    if (workspace_bytes[time] > 0)
      lifetimes.push_back({instruction.device, workspace_bytes[time], time, time, &plan.workspace_offsets[time]});
  }
  for (const Use& result : program.results) {
    if (result.buffer == none) continue;
    lifetimes[result.buffer].cover(end);
    if (program.buffers[result.buffer].kind == Buffer::Kind::argument) lifetimes[result.buffer].cover(0);
  }
  for (size_t b = 0; b < program.buffers.size(); ++b) {
    if (!program.buffers[b].is_in_arena()) lifetimes[b].last = -1;
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.last < 0; });
  for (Lifetime& lifetime : lifetimes) lifetime.bytes = round_up(lifetime.bytes, alignment);
  return lifetimes;
}

}  // namespace

MemoryPlan plan_memory(const Program& program, const std::vector<int64_t>& workspace_bytes) {
  MemoryPlan plan{
      std::vector<int64_t>(program.buffers.size(), -1), std::vector<int64_t>(program.instructions.size(), -1), {}};
  std::vector<Lifetime> lifetimes = lifetimes_of(program, workspace_bytes, plan);
  std::stable_sort(lifetimes.begin(), lifetimes.end(),
                   [](const Lifetime& a, const Lifetime& b) { return a.bytes > b.bytes; });
  int64_t spare = unshared_bytes;
  for (auto lifetime = lifetimes.rbegin(); lifetime != lifetimes.rend() && lifetime->bytes <= spare; ++lifetime) {
    if (lifetime->device.is_cpu()) continue;
    spare -= lifetime->bytes;
    lifetime->first = 0;
    lifetime->last = INT64_MAX;
  }

  // Largest first, each into the lowest gap among those that live at the same time.
  std::vector<const Lifetime*> by_offset;
  for (const Lifetime& lifetime : lifetimes) {
    int64_t offset = 0;
    for (const Lifetime* other : by_offset) {
      if (other->device != lifetime.device || other->last < lifetime.first || lifetime.last < other->first) continue;
      if (offset + lifetime.bytes <= *other->offset) break;
      offset = std::max(offset, *other->offset + other->bytes);
    }
    *lifetime.offset = offset;
    by_offset.insert(std::partition_point(by_offset.begin(), by_offset.end(),
                                          [&](const Lifetime* other) { return *other->offset < offset; }),
                     &lifetime);

    auto arena = std::find_if(plan.arena_bytes.begin(), plan.arena_bytes.end(),
                              [&](const auto& entry) { return entry.first == lifetime.device; });
    if (arena == plan.arena_bytes.end()) arena = plan.arena_bytes.insert(arena, {lifetime.device, 0});
    arena->second = std::max(arena->second, offset + lifetime.bytes);
  }
  return plan;
}

}  // namespace reel::detail::capture
