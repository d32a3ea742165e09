#include "reel/backend/cuda/tuning.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "reel/backend/cuda/runtime.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/disk_cache.h"
#include "reel/runtime/measure.h"
#include "reel/tensor/settings.h"

namespace reel::detail::cuda {
namespace {

/// A process times this many problems at most, so that shapes that keep changing do not make every step slow.
constexpr size_t timing_budget = 512;

/// Stand-ins for a launch's operands.
class Scratch {
 public:
  explicit Scratch(Operands operands) {
    // Zeros would run faster than real data does.
    static const Formula noise("scratch", [](Value index) { return remainder(index * 7919, 257) * 0x1p-10 - 0.125; });
    for (const Operand& operand : operands) {
      data_.push_back(nullptr);
      buffers_.emplace_back();
      if (!operand.defined()) continue;
      const Tensor buffer = allocate({extent(*operand.layout)}, operand.dtype(), device_);
      if (buffer.is_floating_point()) {
        evaluate_into({buffer}, noise, {Input::flat_index()});
      } else {
        fill_with(buffer, 0);
      }
      data_.back() = buffer.impl().storage->data;
      buffers_.back() = buffer;
    }
  }

  [[nodiscard]] bool keeps_nan(const Plan& plan, size_t result) const {
    for (const Tensor& buffer : buffers_) {
      if (buffer.defined() && buffer.is_floating_point()) fill_with(buffer, NAN);
    }
    const Ref<Storage> workspace = allocate_storage(device_, plan.workspace_bytes);
    plan.run(run_with(*workspace));
    return std::isnan(alias(buffers_[result], {.dtype = buffers_[result].dtype()}).item<double>());
  }

  [[nodiscard]] std::optional<double> time(const Plan& plan) const try {
    const Ref<Storage> workspace = allocate_storage(device_, plan.workspace_bytes);
    const Run run = run_with(*workspace);
    const auto average = [&](int runs) {
      stall(device_, int64_t{15} * runs);  // The time is to be the kernels', not the launches'.
      const Mark start = mark(device_);
      for (int i = 0; i < runs; ++i) plan.run(run);
      return milliseconds_between(start, mark(device_)) / runs;
    };
    plan.run(run);  // The first run loads the kernels.
    const double rough = average(1);
    const int runs = std::min(8, static_cast<int>(0.5 / rough));
    return runs > 0 ? std::min(rough, average(runs)) : rough;
  } catch (const Error&) {
    return std::nullopt;
  }

 private:
  [[nodiscard]] Run run_with(const Storage& workspace) const {
    static constexpr Argument zeros[32] = {};
    Run run{data_.data(), zeros, workspace.data};
    enter(device_, run);
    return run;
  }

  Device device_ = current_device();
  std::vector<Tensor> buffers_;
  std::vector<void*> data_;
};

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

std::string key_for(std::string_view problem, Operands operands, size_t count) {
  std::string key = fmt::format("plan {} of {} on {}, tf32 {}, {}", problem, count, properties().name,
                                gpu::is_tf32_allowed(), gpu::kernels());
  for (const Operand& operand : operands) {
    key += operand.defined()
               ? fmt::format("; {} {} {} {}", operand.dtype(), operand.shape(), operand.strides(), operand.alignment())
               : "; none";
  }
  return key;
}

PlanPtr first_that_builds(size_t count, const CandidateBuilder& build) {
  for (size_t i = 0; i < count; ++i) {
    if (PlanPtr plan = build(i)) return plan;
  }
  return nullptr;
}

}  // namespace

PlanPtr fastest_plan(std::string_view problem, Operands operands, size_t count, const CandidateBuilder& build,
                     double handicap) {
  if (count <= 1 || are_deterministic_algorithms_enabled() || count_devices() == 0)
    return first_that_builds(count, build);
  const std::string key = key_for(problem, operands, count);
  if (const std::optional<size_t> known = Choices::shared().find(key); known && *known < count) {
    if (PlanPtr plan = build(*known)) return plan;
  }
  if (!Choices::shared().may_time()) return first_that_builds(count, build);

  std::optional<Scratch> scratch;
  try {
    scratch.emplace(operands);
  } catch (const OutOfMemory&) {
    return first_that_builds(count, build);
  }
  PlanPtr best;
  size_t winner = 0;
  double best_time = 0;
  for (size_t i = 0; i < count; ++i) {
    PlanPtr plan = build(i);
    const std::optional<double> time = plan ? scratch->time(*plan) : std::nullopt;
    // A later candidate must win by more than the noise.
    if (!time || (best && *time > 0.98 * best_time)) continue;
    best = std::move(plan);
    winner = i;
    best_time = *time + (i == 0 ? handicap : 0);
  }
  if (best) Choices::shared().remember(key, winner);
  return best;
}

std::string spelled(std::string_view name, const Key& key) {
  std::string text(name);
  for (const int64_t word : key.words) text += fmt::format(" {}", word);
  return text;
}

bool keeps_nan(const Plan& plan, Operands operands, size_t result) try {
  return Scratch(operands).keeps_nan(plan, result);
} catch (const OutOfMemory&) {
  return false;
}

std::optional<double> time_plan(const Plan& plan, Operands operands) { return Scratch(operands).time(plan); }

}  // namespace reel::detail::cuda
