#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "reel/optim/schedules.h"

// Schedules made of others. They refer to their parts, which must outlive them and stay where they are. Step and save
// only the whole.
namespace reel::optim {

using Schedules = std::vector<std::reference_wrapper<LRScheduler>>;

/// Follows one schedule after another, each from its step 0 and from the initial rate:
/// `SequentialLR schedule(optimizer, {warmup, decay}, {100})`.
class SequentialLR : public LRScheduler {
 public:
  /// `milestones` are the steps at which the second and later schedules take over.
  SequentialLR(Optimizer& optimizer, Schedules schedulers, std::vector<int64_t> milestones);

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  void on_epoch(int64_t epoch) override;
  /// The schedule in charge, and its own count of steps.
  [[nodiscard]] std::pair<LRScheduler&, int64_t> phase(int64_t epoch) const;
  Schedules parts_;
  std::vector<int64_t> milestones_;
};

/// Applies all the schedules in turn at each step.
class ChainedScheduler : public LRScheduler {
 public:
  explicit ChainedScheduler(Schedules schedulers);

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  void on_epoch(int64_t epoch) override;
  Schedules parts_;
};

}  // namespace reel::optim
