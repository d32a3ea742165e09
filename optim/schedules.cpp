#include "reel/optim/schedules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "reel/nn/faults.h"
#include "reel/runtime/observer.h"
#include "reel/tensor/checks.h"

namespace reel::optim {
namespace {

using detail::fail;
using detail::StateFaults;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double largest = std::numeric_limits<double>::max();

template <class T>
T within(std::string_view op, std::string_view what, T value, double min, double max = largest) {
  const auto number = static_cast<double>(value);
  if (number >= min && number <= max) return value;
  if (max == largest) fail(op, "{} must be at least {} and finite, but is {}", what, min, value);
  fail(op, "{} must be between {} and {}, but is {}", what, min, max, value);
}

void note_step() { detail::note_host_write("steps a schedule"); }

std::vector<double> rates_of(const Optimizer& optimizer) {
  std::vector<double> rates;
  for (const ParamGroup& group : optimizer.param_groups()) rates.push_back(group.lr());
  return rates;
}

void set_rates(Optimizer& optimizer, const std::vector<double>& rates) {
  for (size_t i = 0; i < rates.size(); ++i) optimizer.param_groups()[i].set_lr(rates[i]);
}

std::string rate_key(size_t group) { return fmt::format("last_lr.{}", group); }
std::string initial_rate_key(size_t group) { return fmt::format("base_lrs.{}", group); }

void save_rates(const Optimizer& optimizer, StateDict& state) {
  const std::vector<double> rates = rates_of(optimizer);
  for (size_t i = 0; i < rates.size(); ++i) state[rate_key(i)] = detail::state_number(rates[i]);
}

std::vector<double> saved_rates(const Optimizer& optimizer, StateFaults& faults) {
  std::vector<double> rates;
  for (size_t i = 0; i < optimizer.param_groups().size(); ++i) rates.push_back(faults.number(rate_key(i), 0, largest));
  return rates;
}

void check_momenta(const char* op, const Optimizer& optimizer, const PerGroup& base, const PerGroup& max) {
  const auto& groups = optimizer.param_groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    if (!groups[i].has("momentum") && !groups[i].has("beta1")) {
      fail(op, "the optimizer has no momentum to cycle; pass {{.cycle_momentum = false}}");
    }
    const double highest = groups[i].has("beta1") ? std::nextafter(1.0, 0.0) : largest;
    within(op, "base_momentum", base.at(i, groups.size(), op, "base_momentum"), 0, highest);
    within(op, "max_momentum", max.at(i, groups.size(), op, "max_momentum"), 0, highest);
  }
}

}  // namespace

double PerGroup::at(size_t group, size_t groups, std::string_view op, std::string_view what) const {
  if (values_.size() == 1) return values_[0];
  if (values_.size() != groups) {
    fail(op, "{} has {} values, but the optimizer has {} groups", what, values_.size(), groups);
  }
  return values_[group];
}

void LRScheduler::step() {
  note_step();
  enter(last_epoch_ + 1);
}

void LRScheduler::enter(int64_t epoch) {
  std::vector<double> rates;
  for (ParamGroup& group : optimizer_.param_groups()) {
    if (!group.initial_lr) group.initial_lr = group.lr();
    const double rate = next_lr(group, rates.size(), epoch);
    if (!(rate >= 0 && rate < infinity)) {
      fail("LRScheduler", "the rate of group {} would be {} after {} steps", rates.size(), rate, epoch);
    }
    rates.push_back(rate);
  }
  on_epoch(epoch);
  set_rates(optimizer_, rates);
  last_epoch_ = epoch;
}

std::vector<double> LRScheduler::get_last_lr() const { return rates_of(optimizer_); }

StateDict LRScheduler::state_dict() const {
  StateDict state{{"last_epoch", detail::state_count(last_epoch_)}};
  save_rates(optimizer_, state);
  size_t index = 0;
  for (const ParamGroup& group : optimizer_.param_groups()) {
    state[initial_rate_key(index++)] = detail::state_number(group.initial_lr.value_or(group.lr()));
  }
  return state;
}

void LRScheduler::check_state_dict(const StateDict& state) const {
  StateFaults faults(state);
  faults.count("last_epoch");
  const size_t groups = saved_rates(optimizer_, faults).size();
  for (size_t i = 0; i < groups; ++i) faults.number(initial_rate_key(i), 0, largest);
  faults.raise("schedule");
}

void LRScheduler::load_state_dict(const StateDict& state) {
  check_state_dict(state);
  StateFaults values(state);
  const int64_t epoch = values.count("last_epoch");
  on_epoch(epoch);
  last_epoch_ = epoch;
  set_rates(optimizer_, saved_rates(optimizer_, values));
  size_t index = 0;
  for (ParamGroup& group : optimizer_.param_groups())
    group.initial_lr = state.at(initial_rate_key(index++)).item<double>();
}

// Most schedules multiply the rate that they find, as PyTorch's do, so that several can drive one optimizer.

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, const GammaOptions& options)
    : LRScheduler(optimizer),
      step_size_(within("StepLR", "step_size", step_size, 1)),
      gamma_(within("StepLR", "gamma", options.gamma, 0)) {
  start();
}

double StepLR::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  return epoch > 0 && epoch % step_size_ == 0 ? group.lr() * gamma_ : group.lr();
}

MultiStepLR::MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, const GammaOptions& options)
    : LRScheduler(optimizer),
      milestones_(std::move(milestones)),
      gamma_(within("MultiStepLR", "gamma", options.gamma, 0)) {
  start();
}

double MultiStepLR::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  return group.lr() * std::pow(gamma_, static_cast<double>(std::count(milestones_.begin(), milestones_.end(), epoch)));
}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma)
    : LRScheduler(optimizer), gamma_(within("ExponentialLR", "gamma", gamma, 0)) {
  start();
}

double ExponentialLR::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  return epoch > 0 ? group.lr() * gamma_ : group.lr();
}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options) : LRScheduler(optimizer), options_(options) {
  if (within("LinearLR", "start_factor", options.start_factor, 0, 1) == 0) {
    fail("LinearLR", "start_factor must be above 0, since later rates are multiples of the first");
  }
  within("LinearLR", "end_factor", options.end_factor, 0, 1);
  within("LinearLR", "total_iters", options.total_iters, 0);
  start();
}

double LinearLR::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  if (epoch == 0) return group.lr() * options_.start_factor;
  if (epoch > options_.total_iters) return group.lr();
  const auto factor = [&](int64_t at) {
    return std::lerp(options_.start_factor, options_.end_factor,
                     static_cast<double>(at) / static_cast<double>(options_.total_iters));
  };
  return group.lr() * factor(epoch) / factor(epoch - 1);
}

ConstantLR::ConstantLR(Optimizer& optimizer, const ConstantLROptions& options)
    : LRScheduler(optimizer), options_(options) {
  if (within("ConstantLR", "factor", options.factor, 0, 1) == 0) {
    fail("ConstantLR", "factor must be above 0, since later rates are multiples of the first");
  }
  within("ConstantLR", "total_iters", options.total_iters, 0);
  start();
}

double ConstantLR::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  return group.lr() * (epoch == 0 ? options_.factor : 1) / (epoch == options_.total_iters ? options_.factor : 1);
}

PolynomialLR::PolynomialLR(Optimizer& optimizer, const PolynomialLROptions& options)
    : LRScheduler(optimizer), options_(options) {
  within("PolynomialLR", "total_iters", options.total_iters, 0);
  within("PolynomialLR", "power", options.power, 0);
  start();
}

double PolynomialLR::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  if (epoch == 0 || epoch > options_.total_iters) return group.lr();
  const auto left = static_cast<double>(options_.total_iters - epoch);
  return group.lr() * std::pow(left / (left + 1), options_.power);
}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, const CosineAnnealingLROptions& options)
    : LRScheduler(optimizer),
      t_max_(within("CosineAnnealingLR", "T_max", t_max, 1)),
      eta_min_(within("CosineAnnealingLR", "eta_min", options.eta_min, 0)) {
  start();
}

double CosineAnnealingLR::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  if (epoch == 0) return group.lr();
  // (1 + cos x) / 2, in a form that keeps its precision near the trough.
  const auto height = [&](int64_t at) {
    return std::pow(std::sin(std::numbers::pi / 2 * static_cast<double>(t_max_ - at) / static_cast<double>(t_max_)), 2);
  };
  const bool leaves_trough = (epoch - 1) % t_max_ == 0 && (epoch - 1) / t_max_ % 2 == 1;
  if (leaves_trough) return group.lr() + (group.initial_lr.value_or(0) - eta_min_) * height(epoch);
  return eta_min_ + (group.lr() - eta_min_) * height(epoch) / height(epoch - 1);
}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(Optimizer& optimizer, int64_t t_0,
                                                         const WarmRestartsOptions& options)
    : LRScheduler(optimizer), t_0_(within("CosineAnnealingWarmRestarts", "T_0", t_0, 1)), options_(options) {
  within("CosineAnnealingWarmRestarts", "T_mult", options.T_mult, 1);
  within("CosineAnnealingWarmRestarts", "eta_min", options.eta_min, 0);
  start();
}

double CosineAnnealingWarmRestarts::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  auto length = static_cast<double>(t_0_);
  auto step = static_cast<double>(options_.T_mult == 1 ? epoch % t_0_ : epoch);
  while (step >= length) {
    step -= length;
    length *= static_cast<double>(options_.T_mult);
  }
  return std::lerp(options_.eta_min, *group.initial_lr, (1 + std::cos(std::numbers::pi * step / length)) / 2);
}

CyclicLR::CyclicLR(Optimizer& optimizer, PerGroup base_lr, PerGroup max_lr, CyclicLROptions options)
    : LRScheduler(optimizer), base_lr_(std::move(base_lr)), max_lr_(std::move(max_lr)), options_(std::move(options)) {
  constexpr const char* op = "CyclicLR";
  within(op, "step_size_up", options_.step_size_up, 1);
  options_.step_size_down = within(op, "step_size_down", options_.step_size_down.value_or(options_.step_size_up), 0);
  within(op, "gamma", options_.gamma, 0);
  detail::choose(op, "mode", options_.mode, {"triangular", "triangular2", "exp_range"});
  detail::choose(op, "scale_mode", options_.scale_mode, {"cycle", "iterations"});
  if (options_.cycle_momentum) check_momenta(op, optimizer, options_.base_momentum, options_.max_momentum);
  auto& groups = optimizer.param_groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    within(op, "base_lr", base_lr_.at(i, groups.size(), op, "base_lr"), 0);
    within(op, "max_lr", max_lr_.at(i, groups.size(), op, "max_lr"), 0);
  }
  for (size_t i = 0; i < groups.size(); ++i) groups[i].initial_lr = base_lr_.at(i, groups.size(), op, "base_lr");
  start();
}

double CyclicLR::between(const PerGroup& from, const PerGroup& to, size_t index, int64_t epoch) const {
  const auto steps = static_cast<double>(epoch);
  const auto up = static_cast<double>(options_.step_size_up);
  const double length = up + static_cast<double>(*options_.step_size_down);
  const double step = std::fmod(steps, length);
  const double cycle = std::floor(steps / length) + 1;
  double height = step <= up ? step / up : (length - step) / (length - up);
  if (options_.scale_fn) {
    height *= options_.scale_fn(options_.scale_mode == "cycle" ? cycle : steps);
  } else if (options_.mode != "triangular") {
    height *= options_.mode == "triangular2" ? std::exp2(1 - cycle) : std::pow(options_.gamma, steps);
  }
  const size_t groups = optimizer().param_groups().size();
  return std::lerp(from.at(index, groups, "CyclicLR", "a list"), to.at(index, groups, "CyclicLR", "a list"), height);
}

double CyclicLR::next_lr(const ParamGroup& /*group*/, size_t index, int64_t epoch) const {
  return between(base_lr_, max_lr_, index, epoch);
}

void CyclicLR::on_epoch(int64_t epoch) {
  if (!options_.cycle_momentum) return;
  size_t index = 0;
  for (ParamGroup& group : optimizer().param_groups()) {
    group.set_momentum(between(options_.max_momentum, options_.base_momentum, index++, epoch));
  }
}

OneCycleLR::OneCycleLR(Optimizer& optimizer, PerGroup max_lr, OneCycleLROptions options)
    : LRScheduler(optimizer), max_lr_(std::move(max_lr)), options_(std::move(options)) {
  constexpr const char* op = "OneCycleLR";
  if (options_.total_steps == 0) {
    if (options_.epochs <= 0 || options_.steps_per_epoch <= 0) {
      fail(op, "needs a positive total_steps, or positive epochs and steps_per_epoch");
    }
    within(op, "epochs times steps_per_epoch",
           static_cast<double>(options_.epochs) * static_cast<double>(options_.steps_per_epoch), 1, 0x1p62);
    options_.total_steps = options_.epochs * options_.steps_per_epoch;
  }
  within(op, "total_steps", options_.total_steps, 1);
  within(op, "pct_start", options_.pct_start, 0, 1);
  if (!(options_.div_factor > 0 && options_.final_div_factor > 0)) {
    fail(op, "div_factor and final_div_factor must be positive, but are {} and {}", options_.div_factor,
         options_.final_div_factor);
  }
  detail::choose(op, "anneal_strategy", options_.anneal_strategy, {"cos", "linear"});
  auto& groups = optimizer.param_groups();
  for (size_t i = 0; i < groups.size(); ++i) within(op, "max_lr", of_group(max_lr_, i, "max_lr"), 0);
  if (options_.cycle_momentum) check_momenta(op, optimizer, options_.base_momentum, options_.max_momentum);
  for (size_t i = 0; i < groups.size(); ++i)
    groups[i].initial_lr = of_group(max_lr_, i, "max_lr") / options_.div_factor;
  start();
}

double OneCycleLR::of_group(const PerGroup& values, size_t index, std::string_view what) const {
  return values.at(index, optimizer().param_groups().size(), "OneCycleLR", what);
}

double OneCycleLR::along_cycle(int64_t epoch, double first, double peak, double last) const {
  if (epoch > options_.total_steps) {
    fail("OneCycleLR", "step {} is past the end of the cycle: total_steps is {}", epoch, options_.total_steps);
  }
  const auto final_step = static_cast<double>(options_.total_steps - 1);
  const double step = std::min(static_cast<double>(epoch), final_step);
  const auto anneal = [&](double from, double to, double begin, double end) {
    const double share = end > begin ? (step - begin) / (end - begin) : 1;
    return std::lerp(from, to,
                     options_.anneal_strategy == "cos" ? (1 - std::cos(std::numbers::pi * share)) / 2 : share);
  };
  const double top = options_.pct_start * static_cast<double>(options_.total_steps) - 1;
  if (step <= top) return anneal(first, peak, 0, top);
  if (!options_.three_phase) return anneal(peak, last, top, final_step);
  return step <= 2 * top ? anneal(peak, first, top, 2 * top) : anneal(first, last, 2 * top, final_step);
}

double OneCycleLR::next_lr(const ParamGroup& /*group*/, size_t index, int64_t epoch) const {
  const double peak = of_group(max_lr_, index, "max_lr");
  const double first = peak / options_.div_factor;
  return along_cycle(epoch, first, peak, first / options_.final_div_factor);
}

void OneCycleLR::on_epoch(int64_t epoch) {
  if (!options_.cycle_momentum) return;
  size_t index = 0;
  for (ParamGroup& group : optimizer().param_groups()) {
    const double high = of_group(options_.max_momentum, index, "max_momentum");
    const double low = of_group(options_.base_momentum, index++, "base_momentum");
    group.set_momentum(along_cycle(std::min(epoch, options_.total_steps), high, low, high));
  }
}

LambdaLR::LambdaLR(Optimizer& optimizer, Factor lr_lambda) : LambdaLR(optimizer, std::vector{std::move(lr_lambda)}) {}

LambdaLR::LambdaLR(Optimizer& optimizer, std::vector<Factor> lr_lambdas)
    : LRScheduler(optimizer), factors_(std::move(lr_lambdas)) {
  for (const Factor& factor : factors_) {
    if (!factor) fail("LambdaLR", "a function is empty");
  }
  start();
}

double LambdaLR::next_lr(const ParamGroup& group, size_t index, int64_t epoch) const {
  const size_t groups = optimizer().param_groups().size();
  if (factors_.size() != 1 && factors_.size() != groups) {
    fail("LambdaLR", "there are {} functions, but the optimizer has {} groups", factors_.size(), groups);
  }
  return group.initial_lr.value_or(0) * factors_[factors_.size() == 1 ? 0 : index](epoch);
}

MultiplicativeLR::MultiplicativeLR(Optimizer& optimizer, LambdaLR::Factor lr_lambda)
    : LRScheduler(optimizer), factor_(std::move(lr_lambda)) {
  if (!factor_) fail("MultiplicativeLR", "the function is empty");
  start();
}

double MultiplicativeLR::next_lr(const ParamGroup& group, size_t /*index*/, int64_t epoch) const {
  return epoch > 0 ? group.lr() * factor_(epoch) : group.lr();
}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options)
    : optimizer_(optimizer), options_(std::move(options)), best_(options_.mode == "min" ? infinity : -infinity) {
  constexpr const char* op = "ReduceLROnPlateau";
  detail::choose(op, "mode", options_.mode, {"min", "max"});
  detail::choose(op, "threshold_mode", options_.threshold_mode, {"rel", "abs"});
  if (within(op, "factor", options_.factor, 0, 1) == 1) fail(op, "factor must be below 1");
  within(op, "patience", options_.patience, 0);
  within(op, "threshold", options_.threshold, 0);
  within(op, "cooldown", options_.cooldown, 0);
  (void)reduced_rates();  // checks min_lr
}

bool ReduceLROnPlateau::improves(double metric) const {
  const double sign = options_.mode == "min" ? -1 : 1;
  const double bar =
      options_.threshold_mode == "rel" ? best_ * (1 + sign * options_.threshold) : best_ + sign * options_.threshold;
  return sign * metric > sign * bar;
}

std::vector<double> ReduceLROnPlateau::reduced_rates() const {
  std::vector<double> rates = rates_of(optimizer_);
  for (size_t i = 0; i < rates.size(); ++i) {
    const double lowest = options_.min_lr.at(i, rates.size(), "ReduceLROnPlateau", "min_lr");
    const double reduced = std::max(rates[i] * options_.factor, lowest);
    if (rates[i] - reduced > options_.eps) rates[i] = reduced;
  }
  return rates;
}

void ReduceLROnPlateau::step(double metric) {
  note_step();
  ++last_epoch_;
  ++num_bad_epochs_;
  if (improves(metric)) {
    best_ = metric;
    num_bad_epochs_ = 0;
  }
  if (cooldown_counter_ > 0) {
    --cooldown_counter_;
    num_bad_epochs_ = 0;
  }
  if (num_bad_epochs_ > options_.patience) {
    set_rates(optimizer_, reduced_rates());
    cooldown_counter_ = options_.cooldown;
    num_bad_epochs_ = 0;
  }
}

std::vector<double> ReduceLROnPlateau::get_last_lr() const { return rates_of(optimizer_); }

StateDict ReduceLROnPlateau::state_dict() const {
  StateDict state{{"last_epoch", detail::state_count(last_epoch_)},
                  {"best", detail::state_number(best_)},
                  {"num_bad_epochs", detail::state_count(num_bad_epochs_)},
                  {"cooldown_counter", detail::state_count(cooldown_counter_)}};
  save_rates(optimizer_, state);
  return state;
}

void ReduceLROnPlateau::check_state_dict(const StateDict& state) const {
  StateFaults faults(state);
  for (const char* key : {"last_epoch", "num_bad_epochs", "cooldown_counter"}) faults.count(key);
  faults.number("best", -infinity, infinity);
  saved_rates(optimizer_, faults);
  faults.raise("schedule");
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  check_state_dict(state);
  StateFaults values(state);
  last_epoch_ = values.count("last_epoch");
  num_bad_epochs_ = values.count("num_bad_epochs");
  cooldown_counter_ = values.count("cooldown_counter");
  best_ = state.at("best").item<double>();
  set_rates(optimizer_, saved_rates(optimizer_, values));
}

}  // namespace reel::optim
