#include "reel/ops/attention/cuda/buckets.h"

#include <map>
#include <mutex>

#include "reel/autograd/recompute.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/pad/pad.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

/// A model may well have this many fixed pairs of lengths.
constexpr size_t few = 3;
constexpr int64_t calls_to_settle = 256;
constexpr size_t most_remembered = 4096;

/// Four buckets for each doubling, and none narrower than a kernel's tile is worth.
int64_t bucket_of(int64_t length) {
  return round_up(length,
                  std::max<int64_t>(32, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length))) / 4));
}

/// Whether the lengths are among the first few of their kind, have come back after some others, or have stayed.
bool earns_kernels(const AttentionCall& call) {
  struct Sighting {
    size_t number;
    int64_t calls = 0;
  };
  static std::mutex mutex;
  static auto& kinds = *new std::map<std::vector<int64_t>, std::map<std::pair<int64_t, int64_t>, Sighting>>;
  std::vector<int64_t> kind(call.scores.begin(), call.scores.end() - 2);
  kind.push_back(call.query.size(-1));

  const std::scoped_lock lock(mutex);
  if (kinds.size() > most_remembered) kinds.clear();
  auto& seen = kinds[kind];
  if (seen.size() > most_remembered) seen.clear();
  Sighting& own = seen.try_emplace({call.queries(), call.keys()}, Sighting{seen.size()}).first->second;
  return own.number < few || seen.size() > own.number + few || ++own.calls > calls_to_settle;
}

}  // namespace

std::optional<AttentionCall> padded_to_bucket(const AttentionCall& call) {
  const int64_t more_queries = bucket_of(call.queries()) - call.queries();
  const int64_t more_keys = bucket_of(call.keys()) - call.keys();
  // The choice depends on earlier calls, so it is not made where a second run must do just the same.
  if (more_queries + more_keys == 0 || call.visibility.align_last || are_deterministic_algorithms_enabled() ||
      is_inside_checkpoint() || earns_kernels(call))
    return {};

  AttentionCall padded = call;
  padded.query = pad(call.query, {0, 0, 0, more_queries});
  padded.key = pad(call.key, {0, 0, 0, more_keys});
  padded.value = pad(call.value, {0, 0, 0, more_keys});
  padded.scores.end()[-2] += more_queries;
  padded.scores.back() += more_keys;
  if (call.mask.defined() && call.mask.dim() > 0) {
    Shape amounts{0, call.mask.size(-1) > 1 ? more_keys : 0};
    if (call.mask.dim() > 1 && call.mask.size(-2) > 1) amounts = {0, amounts[1], 0, more_queries};
    padded.mask = pad(call.mask, amounts);
  }
  if (!call.visibility.key_lengths.defined())
    padded.visibility.key_lengths =
        full(Shape(call.scores.size(), 1), call.keys(), {.dtype = int64, .device = call.key.device()});
  return padded;
}

}  // namespace reel::detail
