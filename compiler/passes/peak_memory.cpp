#include <algorithm>
#include <map>
#include <numeric>

#include "reel/compiler/passes/passes.h"

// Memory peaks where the backward pass starts, since all activations are still held. A weight's gradient that is
// computed there is needed much later, so it can be delayed until some of them are freed. The same work is done in
// another order.
namespace reel::detail {
namespace {

constexpr int most_moves = 32;
/// How far from the peak a node may start and end, which bounds the search.
constexpr int reach = 48;
/// A move may cost some reuse in the caches, so it must save at least one part in this many.
constexpr int64_t least_share = 256;

/// All that the order of the nodes depends on.
struct Footprint {
  std::vector<Use> uses;
  bool has_effects;
};

bool conflict(const Footprint& a, const Footprint& b) {
  return (a.has_effects && b.has_effects) || std::ranges::any_of(a.uses, [&](const Use& mine) {
           return std::ranges::any_of(b.uses, [&](const Use& other) {
             return mine.buffer == other.buffer && (mine.writes() || other.writes());
           });
         });
}

/// The bytes that are held during each node. Workspaces are left out: they follow from timing, and all ranks
/// must find the same order.
class MemoryTimeline {
 public:
  MemoryTimeline(const Program& program, const std::vector<Footprint>& footprints)
      : program_(program), footprints_(footprints), live_ranges_(program.buffers.size()) {
    const auto end = static_cast<int>(program.nodes.size());
    for (int time = 0; time < end; ++time) {
      for (const Use& use : footprints[time].uses) {
        if (!use.defined()) continue;
        if (live_ranges_[use.buffer].last < 0) live_ranges_[use.buffer].first = use.writes() ? time : -1;
        live_ranges_[use.buffer].last = time;
      }
    }
    const std::vector<bool> is_visible = program.visible();
    bytes_.resize(end + 2);
    for (size_t b = 0; b < live_ranges_.size(); ++b) {
      LiveRange& range = live_ranges_[b];
      const Buffer::Kind kind = program.buffers[b].kind;
      if (range.first < 0 || (kind != Buffer::Kind::temporary && kind != Buffer::Kind::gradient)) {
        range = {-1, end};
        continue;
      }
      if (is_visible[b]) range.last = end;
      bytes_[range.first] += program.buffers[b].bytes;
      bytes_[range.last + 1] -= program.buffers[b].bytes;
    }
    std::partial_sum(bytes_.begin(), bytes_.end(), bytes_.begin());
  }

  /// Node `from` goes right after node `to`.
  struct Move {
    int from = no_node;
    int to = no_node;
    int64_t peak = 0;  ///< of the nodes that change places
  };

  [[nodiscard]] std::optional<Move> best_move() const {
    const auto peak = std::ranges::max_element(bytes_);
    const auto time = static_cast<int>(peak - bytes_.begin());
    Move best{.peak = *peak - *peak / least_share};
    for (int from = time; from >= std::max(0, time - reach) && *peak > 0; --from) improve(best, from, time);
    return best.from != no_node ? std::optional(best) : std::nullopt;
  }

 private:
  struct LiveRange {
    int first = -1;
    int last = -1;
  };

  void improve(Move& best, int from, int peak_time) const {
    const Footprint& moved = footprints_[from];
    std::map<int, LiveRange> own;
    for (const Use& use : moved.uses) {
      if (use.defined()) own[use.buffer] = live_ranges_[use.buffer];
    }
    const auto own_bytes = [&](const auto& counts) {
      int64_t total = 0;
      for (const auto& [buffer, range] : own) total += counts(range) ? program_.buffers[buffer].bytes : 0;
      return total;
    };
    // Only a node that starts a buffer's live range is worth delaying.
    if (own_bytes([&](const LiveRange& range) { return range.first == from; }) == 0) return;

    int64_t highest = 0;
    const int end = std::min(peak_time + reach, static_cast<int>(program_.nodes.size()));
    for (int to = from + 1; to < end && !conflict(moved, footprints_[to]); ++to) {
      const int64_t kept_longer =
          own_bytes([&](const LiveRange& range) { return range.last < to && range.first < from; });
      const int64_t not_yet_made =
          own_bytes([&](const LiveRange& range) { return range.last >= to && range.first == from; });
      highest = std::max(highest, bytes_[to] + kept_longer - not_yet_made);
      const int64_t in_new_place = held_after(to) + own_bytes([&](const LiveRange& range) { return range.last <= to; });
      const int64_t peak = std::max(highest, in_new_place);
      if (to >= peak_time && peak < best.peak) best = {from, to, peak};
    }
  }

  [[nodiscard]] int64_t held_after(int time) const {
    std::map<int, int64_t> freed;
    for (const Use& use : footprints_[time].uses) {
      if (use.defined() && live_ranges_[use.buffer].last == time)
        freed[use.buffer] = program_.buffers[use.buffer].bytes;
    }
    int64_t held = bytes_[time];
    for (const auto& [buffer, bytes] : freed) held -= bytes;
    return held;
  }

  const Program& program_;
  const std::vector<Footprint>& footprints_;
  std::vector<LiveRange> live_ranges_;  ///< by buffer; those that outlive the step reach past both ends
  std::vector<int64_t> bytes_;
};

}  // namespace

void lower_peak_memory(Program& program) {
  std::vector<Footprint> footprints;
  for (const Node& node : program.nodes) footprints.push_back({node.uses(), node.effects().any()});
  for (int moves = 0; moves < most_moves; ++moves) {
    const std::optional<MemoryTimeline::Move> move = MemoryTimeline(program, footprints).best_move();
    if (!move) return;
    const auto apply_to = [&](auto first) {
      std::rotate(first + move->from, first + move->from + 1, first + move->to + 1);
    };
    apply_to(program.nodes.begin());
    apply_to(footprints.begin());
  }
}

}  // namespace reel::detail
