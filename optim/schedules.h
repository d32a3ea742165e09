#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "reel/optim/optimizer.h"

namespace reel::detail {
struct ScheduleAccess;
}

// Learning-rate schedules. Each refers to its optimizer, which must outlive it and stay where it is.
namespace reel::optim {

/// One number for all groups, or one for each: `0.1` or `{0.1, 0.01}`.
class PerGroup {
 public:
  PerGroup(double value) : values_{value} {}
  PerGroup(std::initializer_list<double> values) : values_(values) {}
  PerGroup(std::vector<double> values) : values_(std::move(values)) {}

  /// The value for one of `groups` groups. `op` and `what` name it in the error if the count is wrong.
  [[nodiscard]] double at(size_t group, size_t groups, std::string_view op, std::string_view what) const;

 private:
  std::vector<double> values_;
};

/// The base of schedules that depend only on the number of steps. To write one, override next_lr and call start() at
/// the end of the constructor.
class LRScheduler {
 public:
  LRScheduler(const LRScheduler&) = default;
  LRScheduler& operator=(const LRScheduler&) = delete;
  virtual ~LRScheduler() = default;

  /// Sets the rates for the next step or epoch. Call it after the optimizer's step.
  void step();
  /// How often step() has been called.
  [[nodiscard]] int64_t last_epoch() const { return last_epoch_; }
  /// Each group's present rate.
  [[nodiscard]] std::vector<double> get_last_lr() const;

  /// The position, and the groups' rates there. Loading sets those too, so the order in which a schedule and its
  /// optimizer are built and loaded does not matter.
  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state);
  /// Throws what load_state_dict would throw, without loading.
  void check_state_dict(const StateDict& state) const;

 protected:
  explicit LRScheduler(Optimizer& optimizer) : optimizer_(optimizer) {}
  /// Sets the rates for epoch 0.
  void start() { enter(0); }
  [[nodiscard]] Optimizer& optimizer() const { return optimizer_; }

 private:
  friend struct detail::ScheduleAccess;

  /// The rate of group number `index` in `epoch`. The group still has the rate of the epoch before.
  [[nodiscard]] virtual double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const = 0;
  /// Sets whatever else the schedule moves, such as the momentum.
  virtual void on_epoch(int64_t /*epoch*/) {}
  void enter(int64_t epoch);

  Optimizer& optimizer_;
  int64_t last_epoch_ = 0;
};

struct GammaOptions {
  double gamma = 0.1;
};

/// Multiplies the rate by gamma every `step_size` steps.
class StepLR : public LRScheduler {
 public:
  StepLR(Optimizer& optimizer, int64_t step_size, const GammaOptions& options = {});

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  int64_t step_size_;
  double gamma_;
};

/// Multiplies the rate by gamma at each of the milestones.
class MultiStepLR : public LRScheduler {
 public:
  MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, const GammaOptions& options = {});

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  std::vector<int64_t> milestones_;
  double gamma_;
};

/// Multiplies the rate by gamma at every step.
class ExponentialLR : public LRScheduler {
 public:
  ExponentialLR(Optimizer& optimizer, double gamma);

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  double gamma_;
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};

/// Scales the rate by a factor that moves linearly, and then stays: the usual warm-up.
class LinearLR : public LRScheduler {
 public:
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  LinearLROptions options_;
};

struct ConstantLROptions {
  double factor = 1.0 / 3;
  int64_t total_iters = 5;
};

/// Scales the rate by `factor` for the first `total_iters` steps.
class ConstantLR : public LRScheduler {
 public:
  explicit ConstantLR(Optimizer& optimizer, const ConstantLROptions& options = {});

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  ConstantLROptions options_;
};

struct PolynomialLROptions {
  int64_t total_iters = 5;
  double power = 1;
};

/// Scales the rate by (1 − step / total_iters)^power, and then stays at 0.
class PolynomialLR : public LRScheduler {
 public:
  explicit PolynomialLR(Optimizer& optimizer, const PolynomialLROptions& options = {});

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  PolynomialLROptions options_;
};

struct CosineAnnealingLROptions {
  double eta_min = 0;
};

/// Half a cosine wave from the rate down to eta_min in `t_max` steps. After that it rises again.
class CosineAnnealingLR : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, const CosineAnnealingLROptions& options = {});

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  int64_t t_max_;
  double eta_min_;
};

struct WarmRestartsOptions {
  int64_t T_mult = 1;  ///< each cycle is this many times as long as the one before
  double eta_min = 0;
};

/// Half cosine waves from the initial rate down to eta_min, the first of `t_0` steps (Loshchilov and Hutter, 2017).
class CosineAnnealingWarmRestarts : public LRScheduler {
 public:
  CosineAnnealingWarmRestarts(Optimizer& optimizer, int64_t t_0, const WarmRestartsOptions& options = {});

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  int64_t t_0_;
  WarmRestartsOptions options_;
};

struct CyclicLROptions {
  int64_t step_size_up = 2000;
  std::optional<int64_t> step_size_down{};  ///< as `step_size_up` by default
  std::string mode =
      "triangular";  ///< "triangular2" halves the height each cycle; "exp_range" scales it by gamma each step
  double gamma = 1;
  std::function<double(double)> scale_fn{};  ///< scales the height, in place of `mode`
  std::string scale_mode = "cycle";          ///< what scale_fn gets: the cycle, from 1; or "iterations"
  bool cycle_momentum = true;                ///< moves the momentum, or Adam's beta1, against the rate
  PerGroup base_momentum = 0.8;
  PerGroup max_momentum = 0.9;
};

/// Moves linearly between two rates, again and again (Smith, 2017). Step it after every batch.
class CyclicLR : public LRScheduler {
 public:
  CyclicLR(Optimizer& optimizer, PerGroup base_lr, PerGroup max_lr, CyclicLROptions options = {});

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  void on_epoch(int64_t epoch) override;
  [[nodiscard]] double between(const PerGroup& from, const PerGroup& to, size_t index, int64_t epoch) const;
  PerGroup base_lr_;
  PerGroup max_lr_;
  CyclicLROptions options_;
};

struct OneCycleLROptions {
  int64_t total_steps = 0;  ///< give this, or `epochs` and `steps_per_epoch`
  int64_t epochs = 0;
  int64_t steps_per_epoch = 0;
  double pct_start = 0.3;               ///< the share of the steps in which the rate rises
  std::string anneal_strategy = "cos";  ///< or "linear"
  bool cycle_momentum = true;           ///< moves the momentum, or Adam's beta1, against the rate
  PerGroup base_momentum = 0.85;
  PerGroup max_momentum = 0.95;
  double div_factor = 25;         ///< the first rate is max_lr / div_factor
  double final_div_factor = 1e4;  ///< the last is the first / final_div_factor
  bool three_phase = false;       ///< falls back to the first rate as fast as it rose, and then to the last
};

/// Rises to `max_lr`, and falls far below where it began (Smith and Topin, 2017). Step it after every batch.
class OneCycleLR : public LRScheduler {
 public:
  OneCycleLR(Optimizer& optimizer, PerGroup max_lr, OneCycleLROptions options);

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  void on_epoch(int64_t epoch) override;
  [[nodiscard]] double along_cycle(int64_t epoch, double first, double peak, double last) const;
  [[nodiscard]] double of_group(const PerGroup& values, size_t index, std::string_view what) const;
  PerGroup max_lr_;
  OneCycleLROptions options_;
};

/// The initial rate times a function of the number of steps: one function for all groups, or one for each.
class LambdaLR : public LRScheduler {
 public:
  using Factor = std::function<double(int64_t epoch)>;
  LambdaLR(Optimizer& optimizer, Factor lr_lambda);
  LambdaLR(Optimizer& optimizer, std::vector<Factor> lr_lambdas);

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  std::vector<Factor> factors_;
};

/// Multiplies the rate at every step by a function of the number of steps.
class MultiplicativeLR : public LRScheduler {
 public:
  MultiplicativeLR(Optimizer& optimizer, LambdaLR::Factor lr_lambda);

 private:
  [[nodiscard]] double next_lr(const ParamGroup& group, size_t index, int64_t epoch) const override;
  LambdaLR::Factor factor_;
};

struct ReduceLROnPlateauOptions {
  std::string mode = "min";  ///< or "max", if a larger metric is better
  double factor = 0.1;
  int64_t patience = 10;  ///< steps without improvement before the rate is reduced
  double threshold = 1e-4;
  std::string threshold_mode = "rel";  ///< or "abs"
  int64_t cooldown = 0;                ///< steps after a reduction that do not count
  PerGroup min_lr = 0.0;
  double eps = 1e-8;  ///< smaller reductions are not made
};

/// Reduces the rate when a metric has stopped improving.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options = {});

  void step(double metric);
  /// It synchronizes.
  void step(const Tensor& metric) { step(metric.item<double>()); }
  [[nodiscard]] int64_t last_epoch() const { return last_epoch_; }
  [[nodiscard]] std::vector<double> get_last_lr() const;

  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state);
  void check_state_dict(const StateDict& state) const;

 private:
  [[nodiscard]] bool improves(double metric) const;
  [[nodiscard]] std::vector<double> reduced_rates() const;

  Optimizer& optimizer_;
  ReduceLROnPlateauOptions options_;
  double best_;
  int64_t last_epoch_ = 0;
  int64_t num_bad_epochs_ = 0;
  int64_t cooldown_counter_ = 0;
};

}  // namespace reel::optim
