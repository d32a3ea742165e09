#include "reel/runtime/tuner.h"

#include <mutex>
#include <unordered_map>

#include "reel/runtime/backend.h"
#include "reel/runtime/disk_cache.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

/// A process times this many problems at most, so that shapes that keep changing do not make every step slow.
constexpr size_t timing_budget = 512;

/// The winners so far. Only a process's own timings count toward its budget.
class Choices {
 public:
  static Choices& shared() {
    static auto* choices = new Choices;
    return *choices;
  }

  std::optional<size_t> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = timed_.find(key); found != timed_.end()) return found->second;
    const std::optional<std::string> stored = disk_cache::read(key);
    return stored ? std::optional(std::strtoull(stored->c_str(), nullptr, 10)) : std::nullopt;
  }

  bool may_time() {
    const std::scoped_lock lock(mutex_);
    return timed_.size() < timing_budget;
  }

  void remember(const std::string& key, size_t winner) {
    const std::scoped_lock lock(mutex_);
    timed_[key] = winner;
    disk_cache::write(key, std::to_string(winner));
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, size_t> timed_;
};

std::string key_for(const Candidates& candidates) {
  std::string key = fmt::format("plan {} of {} on {}, tf32 {}, {}", candidates.problem, candidates.count,
                                gpu_backend->model(candidates.device), gpu::is_tf32_allowed(), gpu::kernels());
  for (const Use& operand : candidates.operands) {
    key += operand.defined()
               ? fmt::format("; {} {} {} {}", operand.dtype(), operand.shape(), operand.strides(), operand.alignment())
               : "; none";
  }
  return key;
}

PlanPtr first_that_builds(const Candidates& candidates) {
  for (size_t i = 0; i < candidates.count; ++i) {
    if (PlanPtr plan = candidates.build(i)) return plan;
  }
  return nullptr;
}

}  // namespace

PlanPtr fastest_plan(const Candidates& candidates) {
  if (candidates.count <= 1 || candidates.device.is_cpu() || are_deterministic_algorithms_enabled() ||
      !gpu::is_available()) {
    return first_that_builds(candidates);
  }
  const std::string key = key_for(candidates);
  if (const std::optional<size_t> known = Choices::shared().find(key); known && *known < candidates.count) {
    if (PlanPtr plan = candidates.build(*known)) return plan;
  }
  if (!Choices::shared().may_time()) return first_that_builds(candidates);

  std::unique_ptr<Stopwatch> stopwatch;
  try {
    stopwatch = gpu_backend->stopwatch(candidates.operands, candidates.device);
  } catch (const OutOfMemory&) {
    return first_that_builds(candidates);
  }
  PlanPtr best;
  size_t winner = 0;
  double best_time = 0;
  for (size_t i = 0; i < candidates.count; ++i) {
    PlanPtr plan = candidates.build(i);
    std::optional<double> time = plan ? stopwatch->milliseconds(*plan) : std::nullopt;
    if (time && i + 1 == candidates.count) *time -= candidates.credit_of_last;
    // A later candidate must win by more than the noise.
    if (!time || (best && *time > 0.98 * best_time)) continue;
    best = std::move(plan);
    winner = i;
    best_time = *time;
  }
  if (best) Choices::shared().remember(key, winner);
  return best;
}

std::string problem_name(std::string_view name, const Primitive& primitive) {
  Key key;
  primitive.describe(key);
  std::string text(name);
  for (const int64_t word : key.words) text += fmt::format(" {}", word);
  return text;
}

}  // namespace reel::detail
