#include "reel/optim/combined_schedules.h"

#include <algorithm>

namespace reel {

struct detail::ScheduleAccess {
  static optim::Optimizer& optimizer(const optim::LRScheduler& schedule) { return schedule.optimizer(); }
  static void on_epoch(optim::LRScheduler& schedule, int64_t epoch) { schedule.on_epoch(epoch); }

  /// The rate that `schedule` would give a group that had the rate `found`.
  static double rate_after(const optim::LRScheduler& schedule, size_t index, int64_t epoch, double found) {
    optim::ParamGroup& group = schedule.optimizer().param_groups()[index];
    const double present = group.lr();
    group.set_lr(found);
    try {
      const double rate = schedule.next_lr(group, index, epoch);
      group.set_lr(present);
      return rate;
    } catch (...) {
      group.set_lr(present);
      throw;
    }
  }
};

namespace optim {
namespace {

using detail::fail;
using detail::ScheduleAccess;

/// The one optimizer of all the parts.
Optimizer& optimizer_of(const char* op, const Schedules& parts) {
  if (parts.empty()) fail(op, "needs at least one schedule");
  Optimizer& first = ScheduleAccess::optimizer(parts[0]);
  for (const LRScheduler& part : parts) {
    if (&ScheduleAccess::optimizer(part) != &first) fail(op, "the schedules belong to different optimizers");
  }
  return first;
}

/// Each part has scaled the rate when it was made, so step 0 starts over.
double rate_before(const ParamGroup& group, int64_t epoch) { return epoch == 0 ? *group.initial_lr : group.lr(); }

}  // namespace

SequentialLR::SequentialLR(Optimizer& optimizer, Schedules schedulers, std::vector<int64_t> milestones)
    : LRScheduler(optimizer), parts_(std::move(schedulers)), milestones_(std::move(milestones)) {
  constexpr const char* op = "SequentialLR";
  if (&optimizer_of(op, parts_) != &optimizer) fail(op, "the schedules belong to another optimizer");
  if (milestones_.size() + 1 != parts_.size()) {
    fail(op, "{} schedules need {} milestones, not {}", parts_.size(), parts_.size() - 1, milestones_.size());
  }
  milestones_.insert(milestones_.begin(), 0);
  if (!std::ranges::is_sorted(milestones_)) fail(op, "the milestones must be in order, and not negative");
  start();
}

std::pair<LRScheduler&, int64_t> SequentialLR::phase(int64_t epoch) const {
  const auto index = static_cast<size_t>(std::ranges::upper_bound(milestones_, epoch) - milestones_.begin() - 1);
  return {parts_[index].get(), epoch - milestones_[index]};
}

double SequentialLR::next_lr(const ParamGroup& group, size_t index, int64_t epoch) const {
  const auto [part, own_epoch] = phase(epoch);
  return ScheduleAccess::rate_after(part, index, own_epoch, rate_before(group, own_epoch));
}

void SequentialLR::on_epoch(int64_t epoch) {
  const auto [part, own_epoch] = phase(epoch);
  ScheduleAccess::on_epoch(part, own_epoch);
}

ChainedScheduler::ChainedScheduler(Schedules schedulers)
    : LRScheduler(optimizer_of("ChainedScheduler", schedulers)), parts_(std::move(schedulers)) {
  start();
}

double ChainedScheduler::next_lr(const ParamGroup& group, size_t index, int64_t epoch) const {
  double rate = rate_before(group, epoch);
  for (const LRScheduler& part : parts_) rate = ScheduleAccess::rate_after(part, index, epoch, rate);
  return rate;
}

void ChainedScheduler::on_epoch(int64_t epoch) {
  for (LRScheduler& part : parts_) ScheduleAccess::on_epoch(part, epoch);
}

}  // namespace optim
}  // namespace reel
