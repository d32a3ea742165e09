#include "reel/runtime/tuner.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "reel/runtime/backend.h"
#include "reel/runtime/disk_cache.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

/// A process times this many problems at most, so that shapes that keep changing do not make every step slow.
constexpr size_t timing_budget = 2048;

/// What has been measured so far. Only a process's own measurements count toward its budget.
class Findings {
 public:
  static Findings& shared() {
    static auto* findings = new Findings;
    return *findings;
  }

  std::optional<std::string> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    std::optional<std::string> stored = disk_cache::read(key);
    if (stored) known_[key] = *stored;
    return stored;
  }

  bool may_time() {
    const std::scoped_lock lock(mutex_);
    return measured_ < timing_budget;
  }

  void remember(const std::string& key, const std::string& finding) {
    const std::scoped_lock lock(mutex_);
    ++measured_;
    known_[key] = finding;
    disk_cache::write(key, finding);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::string> known_;
  size_t measured_ = 0;
};

/// Rounded to three significant bits, so that a round size lies in the middle of its class.
int64_t size_class(int64_t size) {
  const int dropped = std::max(0, static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) - 3);
  return (size + (int64_t{1} << dropped >> 1)) >> dropped << dropped;
}

/// Of a stride, kernels care for its rank among the others and its alignment.
std::string operand_class(const Use& operand) {
  if (!operand.defined()) return "none";
  std::string text = fmt::format("{} {}", operand.dtype(), operand.alignment());
  const Strides& strides = operand.strides();
  for (size_t d = 0; d < strides.size(); ++d) {
    text += fmt::format(" {}", size_class(operand.shape()[d]));
    if (operand.shape()[d] == 1) continue;
    const auto rank = std::ranges::count_if(strides, [&](int64_t other) { return other < strides[d]; });
    text += fmt::format(":{}:{}", rank,
                        strides[d] <= 1 ? -strides[d] : alignment_of(strides[d] * element_size(operand.dtype())));
  }
  return text;
}

std::string key_for(const Candidates& candidates) {
  std::string key = fmt::format("{} on {}, tf32 {}, {}", candidates.problem, gpu_backend->model(candidates.device),
                                gpu::is_tf32_allowed(), gpu::kernels());
  for (const Use& operand : candidates.operands) key += "; " + operand_class(operand);
  return key;
}

std::string label_of(const Candidates& candidates, size_t i) {
  return candidates.label ? candidates.label(i) : fmt::format("{} of {}", i, candidates.count);
}

struct Choice {
  PlanPtr plan;
  size_t index = 0;
};

Choice first_that_builds(const Candidates& candidates) {
  for (size_t i = 0; i < candidates.count; ++i) {
    if (PlanPtr plan = candidates.build(i)) return {std::move(plan), i};
  }
  return {};
}

Choice fastest(const Candidates& candidates, const Stopwatch& stopwatch) {
  Choice best;
  double best_time = 0;
  for (size_t i = 0; i < candidates.count; ++i) {
    PlanPtr plan = candidates.build(i);
    std::optional<double> time = plan ? stopwatch.milliseconds(*plan) : std::nullopt;
    if (time && i + 1 == candidates.count) *time -= candidates.credit_of_last;
    // A later candidate must win by more than the noise.
    if (!time || (best.plan && *time > 0.98 * best_time)) continue;
    best = {std::move(plan), i};
    best_time = *time;
  }
  return best;
}

Choice choose(const Candidates& candidates, const std::string& key) {
  if (candidates.count <= 1 || (are_deterministic_algorithms_enabled() && !candidates.is_always_timed))
    return first_that_builds(candidates);
  if (const std::optional<std::string> winner = Findings::shared().find(key)) {
    for (size_t i = 0; i < candidates.count; ++i) {
      PlanPtr plan = label_of(candidates, i) == *winner ? candidates.build(i) : nullptr;
      if (plan) return {std::move(plan), i};
    }
    return first_that_builds(candidates);  // The winner is not on offer at these sizes.
  }
  if (!candidates.is_always_timed && !Findings::shared().may_time()) return first_that_builds(candidates);
  if (CompilingAhead::is_on()) {
    for (size_t i = 1; i < candidates.count; ++i) (void)candidates.build(i);
    return first_that_builds(candidates);
  }

  std::unique_ptr<Stopwatch> stopwatch;
  try {
    stopwatch = gpu_backend->stopwatch(candidates.operands, candidates.device);
  } catch (const OutOfMemory&) {
    return first_that_builds(candidates);
  }
  Choice best = fastest(candidates, *stopwatch);
  if (best.plan) Findings::shared().remember(key, label_of(candidates, best.index));
  return best;
}

}  // namespace

PlanPtr fastest_plan(const Candidates& candidates) {
  if (candidates.device.is_cpu() || !gpu::is_available()) return first_that_builds(candidates).plan;
  const std::string key = key_for(candidates);
  Choice choice = choose(candidates, "fastest " + key);
  if (!choice.plan || !candidates.is_sound || CompilingAhead::is_on()) return std::move(choice.plan);

  const std::string question = fmt::format("is {} sound for {}", label_of(candidates, choice.index), key);
  std::optional<std::string> verdict = Findings::shared().find(question);
  try {
    if (!verdict) Findings::shared().remember(question, *(verdict = candidates.is_sound(*choice.plan) ? "yes" : "no"));
  } catch (const OutOfMemory&) {
    return nullptr;
  }
  return verdict == "yes" ? std::move(choice.plan) : nullptr;
}

std::string problem_name(std::string_view name, const Primitive& primitive) {
  Key key;
  primitive.describe(key);
  std::string text(name);
  for (const int64_t word : key.words) text += fmt::format(" {}", word);
  return text;
}

}  // namespace reel::detail
