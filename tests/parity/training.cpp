#include <memory>

#include "parity/parity.h"
#include "reel/ops/creation/creation.h"
#include "reel/optim/adaptive.h"
#include "reel/optim/optimizers.h"
#include "reel/optim/schedules.h"

namespace reel::parity {
namespace {

using Params = const std::vector<Tensor>&;
using OptimizerPtr = std::shared_ptr<optim::Optimizer>;

std::optional<double> number(Args& init, const std::string& name) {
  return init.has(name) ? std::optional(init.real(name)) : std::nullopt;
}

std::optional<bool> choice(Args& init, const std::string& name) {
  return init.has(name) ? std::optional(init.flag(name)) : std::nullopt;
}

/// These pick among PyTorch's implementations, which all give the same results.
void read_implementation_switches(Args& init) {
  for (const char* name : {"foreach", "fused", "capturable"}) init.flag(name);
}

optim::Betas betas(Args& init) {
  if (!init.has("betas")) return {};
  const Args::Numbers given = init.numbers("betas");
  return {given.at(0).value().to<double>(), given.at(1).value().to<double>()};
}

optim::AdamOptions adam_options(Args& init) {
  read_implementation_switches(init);
  return {number(init, "lr"),
          betas(init),
          number(init, "eps"),
          number(init, "weight_decay"),
          choice(init, "amsgrad"),
          choice(init, "maximize"),
          choice(init, "decoupled_weight_decay")};
}

const Optimizers optimizers{
    {"SGD",
     [](Params params, Args& init) -> OptimizerPtr {
       read_implementation_switches(init);
       return std::make_shared<optim::SGD>(
           params, optim::SGDOptions{number(init, "lr"), number(init, "momentum"), number(init, "dampening"),
                                     number(init, "weight_decay"), choice(init, "nesterov"), choice(init, "maximize")});
     }},
    {"Adam",
     [](Params params, Args& init) -> OptimizerPtr {
       return std::make_shared<optim::Adam>(params, adam_options(init));
     }},
    {"AdamW",
     [](Params params, Args& init) -> OptimizerPtr {
       return std::make_shared<optim::AdamW>(params, adam_options(init));
     }},
    {"RMSprop", [](Params params, Args& init) -> OptimizerPtr {
       read_implementation_switches(init);
       return std::make_shared<optim::RMSprop>(
           params, optim::RMSpropOptions{number(init, "lr"), number(init, "alpha"), number(init, "eps"),
                                         number(init, "weight_decay"), number(init, "momentum"),
                                         choice(init, "centered"), choice(init, "maximize")});
     }}};

std::optional<double> item(Args& init, const std::string& name, size_t index) {
  const std::optional<Scalar> given = init.has(name) ? init.numbers(name).at(index) : std::nullopt;
  return given ? std::optional(given->to<double>()) : std::nullopt;
}

const Optimizers adaptive{
    {"Adagrad",
     [](Params params, Args& init) -> OptimizerPtr {
       read_implementation_switches(init);
       return std::make_shared<optim::Adagrad>(
           params, optim::AdagradOptions{number(init, "lr"), number(init, "lr_decay"), number(init, "weight_decay"),
                                         number(init, "initial_accumulator_value"), number(init, "eps"),
                                         choice(init, "maximize")});
     }},
    {"Adadelta",
     [](Params params, Args& init) -> OptimizerPtr {
       read_implementation_switches(init);
       return std::make_shared<optim::Adadelta>(
           params, optim::AdadeltaOptions{number(init, "lr"), number(init, "rho"), number(init, "eps"),
                                          number(init, "weight_decay"), choice(init, "maximize")});
     }},
    {"Adamax",
     [](Params params, Args& init) -> OptimizerPtr {
       read_implementation_switches(init);
       return std::make_shared<optim::Adamax>(
           params, optim::AdamaxOptions{number(init, "lr"), betas(init), number(init, "eps"),
                                        number(init, "weight_decay"), choice(init, "maximize")});
     }},
    {"RAdam",
     [](Params params, Args& init) -> OptimizerPtr {
       read_implementation_switches(init);
       return std::make_shared<optim::RAdam>(
           params,
           optim::RAdamOptions{number(init, "lr"), betas(init), number(init, "eps"), number(init, "weight_decay"),
                               choice(init, "decoupled_weight_decay"), choice(init, "maximize")});
     }},
    {"NAdam",
     [](Params params, Args& init) -> OptimizerPtr {
       read_implementation_switches(init);
       return std::make_shared<optim::NAdam>(
           params, optim::NAdamOptions{number(init, "lr"), betas(init), number(init, "eps"),
                                       number(init, "weight_decay"), number(init, "momentum_decay"),
                                       choice(init, "decoupled_weight_decay"), choice(init, "maximize")});
     }},
    {"Adafactor",
     [](Params params, Args& init) -> OptimizerPtr {
       read_implementation_switches(init);
       return std::make_shared<optim::Adafactor>(
           params, optim::AdafactorOptions{number(init, "lr"), number(init, "beta2_decay"), item(init, "eps", 0),
                                           item(init, "eps", 1), number(init, "d"), number(init, "weight_decay"),
                                           choice(init, "maximize")});
     }},
};

using SchedulePtr = std::unique_ptr<optim::LRScheduler>;

ScheduleRunner traced(SchedulePtr (*make)(optim::Optimizer&, Args&)) {
  return [make](Args& init, size_t steps) {
    if (init.integer("last_epoch", -1) != -1) throw Error("last_epoch: a schedule resumes through load_state_dict");
    optim::SGD optimizer({zeros({1})}, {.lr = 0.1, .momentum = 0.9});
    const SchedulePtr schedule = make(optimizer, init);
    ScheduleTrace trace;
    for (size_t step = 0; step < steps; ++step) {
      if (step > 0) schedule->step();
      trace.lr.push_back(optimizer.param_groups()[0].lr());
      trace.momentum.push_back(optimizer.param_groups()[0].momentum());
    }
    return trace;
  };
}

optim::PerGroup per_group(Args& init, const std::string& name, std::optional<double> fallback = {}) {
  if (!init.is_list(name)) return init.real(name, fallback);
  std::vector<double> values;
  for (const std::optional<Scalar>& value : init.numbers(name)) values.push_back(value.value().to<double>());
  return values;
}

SchedulePtr step_lr(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::StepLR>(optimizer, init.integer("step_size"),
                                         optim::GammaOptions{init.real("gamma", 0.1)});
}

SchedulePtr multi_step_lr(optim::Optimizer& optimizer, Args& init) {
  const Shape milestones = init.integers("milestones");
  return std::make_unique<optim::MultiStepLR>(optimizer, std::vector(milestones.begin(), milestones.end()),
                                              optim::GammaOptions{init.real("gamma", 0.1)});
}

SchedulePtr exponential_lr(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::ExponentialLR>(optimizer, init.real("gamma"));
}

SchedulePtr linear_lr(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::LinearLR>(
      optimizer, optim::LinearLROptions{init.real("start_factor", 1.0 / 3), init.real("end_factor", 1),
                                        init.integer("total_iters", 5)});
}

SchedulePtr cosine_annealing_lr(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::CosineAnnealingLR>(optimizer, init.integer("T_max"),
                                                    optim::CosineAnnealingLROptions{init.real("eta_min", 0)});
}

SchedulePtr one_cycle_lr(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::OneCycleLR>(
      optimizer, per_group(init, "max_lr"),
      optim::OneCycleLROptions{
          init.integer("total_steps", 0), init.integer("epochs", 0), init.integer("steps_per_epoch", 0),
          init.real("pct_start", 0.3), init.text("anneal_strategy", "cos"), init.flag("cycle_momentum", true),
          per_group(init, "base_momentum", 0.85), per_group(init, "max_momentum", 0.95), init.real("div_factor", 25),
          init.real("final_div_factor", 1e4), init.flag("three_phase")});
}

SchedulePtr constant_lr(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::ConstantLR>(
      optimizer, optim::ConstantLROptions{init.real("factor", 1.0 / 3), init.integer("total_iters", 5)});
}

SchedulePtr polynomial_lr(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::PolynomialLR>(
      optimizer, optim::PolynomialLROptions{init.integer("total_iters", 5), init.real("power", 1)});
}

SchedulePtr warm_restarts(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::CosineAnnealingWarmRestarts>(
      optimizer, init.integer("T_0"), optim::WarmRestartsOptions{init.integer("T_mult", 1), init.real("eta_min", 0)});
}

SchedulePtr cyclic_lr(optim::Optimizer& optimizer, Args& init) {
  return std::make_unique<optim::CyclicLR>(optimizer, per_group(init, "base_lr"), per_group(init, "max_lr"),
                                           optim::CyclicLROptions{init.integer("step_size_up", 2000),
                                                                  init.integer_if_given("step_size_down"),
                                                                  init.text("mode", "triangular"),
                                                                  init.real("gamma", 1),
                                                                  {},
                                                                  init.text("scale_mode", "cycle"),
                                                                  init.flag("cycle_momentum", true),
                                                                  per_group(init, "base_momentum", 0.8),
                                                                  per_group(init, "max_momentum", 0.9)});
}

const Schedules schedules{{"ConstantLR", traced(constant_lr)},
                          {"PolynomialLR", traced(polynomial_lr)},
                          {"CosineAnnealingWarmRestarts", traced(warm_restarts)},
                          {"CyclicLR", traced(cyclic_lr)},
                          {"StepLR", traced(step_lr)},
                          {"MultiStepLR", traced(multi_step_lr)},
                          {"ExponentialLR", traced(exponential_lr)},
                          {"LinearLR", traced(linear_lr)},
                          {"CosineAnnealingLR", traced(cosine_annealing_lr)},
                          {"OneCycleLR", traced(one_cycle_lr)}};

}  // namespace
}  // namespace reel::parity
