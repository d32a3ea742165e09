#include "reel/optim/schedules.h"

#include <algorithm>
#include <cmath>

#include "optim/helpers.h"
#include "reel/optim/optimizers.h"

namespace reel::testing {
namespace {

optim::SGD sgd() { return optim::SGD({zeros({1})}, {.lr = 1, .momentum = 0.9}); }

void check_rates(optim::LRScheduler&& schedule, const std::vector<double>& want) {
  std::vector<double> rates{schedule.get_last_lr()[0]};
  while (rates.size() < want.size()) {
    schedule.step();
    rates.push_back(schedule.get_last_lr()[0]);
  }
  CHECK_VALUES(tensor(rates), want, 1e-12);
}

TEST_CASE("schedules give PyTorch's rates") {
  std::deque<optim::SGD> all;
  const auto fresh = [&]() -> optim::SGD& { return all.emplace_back(sgd()); };
  check_rates(optim::StepLR(fresh(), 2, {.gamma = 0.5}), {1, 1, 0.5, 0.5, 0.25});
  check_rates(optim::MultiStepLR(fresh(), {3, 1, 3}), {1, 0.1, 0.1, 0.001, 0.001});
  check_rates(optim::ExponentialLR(fresh(), 0.5), {1, 0.5, 0.25});
  check_rates(optim::LinearLR(fresh(), {0.25, 1, 3}), {0.25, 0.5, 0.75, 1, 1});
  check_rates(optim::LinearLR(fresh(), {0.3, 0, 3}), {0.3, 0.2, 0.1, 0, 0});
  check_rates(optim::CosineAnnealingLR(fresh(), 3, {.eta_min = 0.2}),
              {1, 0.8, 0.4, 0.2, 0.4, 0.8, 1, 0.8, 0.4, 0.2, 0.4});
  check_rates(optim::LambdaLR(fresh(), [](int64_t step) { return 1 / (1.0 + static_cast<double>(step)); }),
              {1, 0.5, 1.0 / 3});
  check_rates(
      optim::OneCycleLR(fresh(), 10, {.total_steps = 6, .pct_start = 0.5, .div_factor = 5, .final_div_factor = 1}),
      {2, 6, 10, 8, 4, 2, 2});
  check_rates(optim::OneCycleLR(fresh(), 10,
                                {.epochs = 2,
                                 .steps_per_epoch = 4,
                                 .pct_start = 0.375,
                                 .anneal_strategy = "linear",
                                 .div_factor = 2.5,
                                 .final_div_factor = 4,
                                 .three_phase = true}),
              {4, 7, 10, 7, 4, 3, 2, 1});
}

TEST_CASE("one cycle moves each group's rate, and Adam's beta1") {
  optim::Adam adam({zeros({1})});
  const optim::ParamGroup& second = adam.add_param_group({zeros({1})});
  optim::OneCycleLR schedule(adam, {1, 2}, {.total_steps = 4, .pct_start = 0.5});
  CHECK_EQ(second.get("beta1"), 0.95);
  schedule.step();
  CHECK(schedule.get_last_lr() == std::vector{1.0, 2.0});
  CHECK_EQ(second.get("beta1"), 0.85);
  for (int step = 0; step < 3; ++step) schedule.step();
  CHECK_REFUSES(schedule.step(), "total_steps is 4");
  CHECK_EQ(schedule.last_epoch(), 4);
}

TEST_CASE("schedules chain, and respect a rate set by hand") {
  optim::SGD optimizer = sgd();
  optim::LinearLR warm_up(optimizer, {0.5, 1, 1});
  optim::ExponentialLR decay(optimizer, 0.1);
  StepLog log;
  warm_up.step();
  decay.step();
  CHECK_EQ(std::ranges::count(log.host_effects, "steps a schedule"), 2);
  CHECK(optimizer.param_groups()[0].lr() == doctest::Approx(0.1));
  optimizer.param_groups()[0].set_lr(7);
  decay.step();
  CHECK(optimizer.param_groups()[0].lr() == doctest::Approx(0.7));
}

TEST_CASE("a schedule resumes even if it is built after its optimizer was loaded") {
  optim::SGD first = sgd();
  optim::LinearLR schedule(first, {0.1, 1, 9});
  for (int step = 0; step < 4; ++step) schedule.step();
  optim::SGD second = sgd();
  second.load_state_dict(first.state_dict());
  optim::LinearLR resumed(second, {0.1, 1, 9});

  StateDict bad = schedule.state_dict();
  bad["last_epoch"] = tensor(1.5);
  bad["last_lr.1"] = tensor(0.1);
  CHECK_REFUSES(resumed.load_state_dict(bad), "last_epoch", "last_lr.1");
  CHECK_EQ(resumed.last_epoch(), 0);

  resumed.load_state_dict(schedule.state_dict());
  schedule.step();
  resumed.step();
  CHECK(same_state(resumed.state_dict(), schedule.state_dict()));
}

TEST_CASE("ReduceLROnPlateau waits, cools down, stops at min_lr and resumes") {
  const optim::ReduceLROnPlateauOptions options{
      .factor = 0.5, .patience = 1, .threshold = 0.1, .cooldown = 1, .min_lr = 0.2};
  StateDict state;
  std::vector<double> rates;
  for (const double metric : {10.0, 9.5, 9.5, 9.5, 8.0, double{NAN}, 8.0, 8.0, 8.0, 8.0}) {
    optim::SGD optimizer = sgd();
    optim::ReduceLROnPlateau schedule(optimizer, options);
    if (!state.empty()) schedule.load_state_dict(state);
    schedule.step(metric);
    state = schedule.state_dict();
    rates.push_back(schedule.get_last_lr()[0]);
  }
  CHECK(rates == std::vector{1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2});

  optim::SGD optimizer = sgd();
  optim::ReduceLROnPlateau rising(optimizer, {.mode = "max", .patience = 0, .threshold = 1, .threshold_mode = "abs"});
  for (const double metric : {1.0, 3.0, 3.5}) rising.step(tensor(metric));
  CHECK_EQ(rising.get_last_lr()[0], 0.1);
}

TEST_CASE("bad schedules are refused, and leave the rate alone") {
  optim::SGD optimizer = sgd();
  CHECK_REFUSES(optim::StepLR(optimizer, 0), "step_size", "at least 1");
  CHECK_REFUSES(optim::CosineAnnealingLR(optimizer, 0), "T_max");
  CHECK_REFUSES(optim::ExponentialLR(optimizer, NAN), "gamma");
  CHECK_REFUSES(optim::LinearLR(optimizer, {.start_factor = 0}), "start_factor");
  CHECK_REFUSES(optim::OneCycleLR(optimizer, 1, {}), "total_steps");
  CHECK_REFUSES(optim::OneCycleLR(optimizer, {1, 2}, {.total_steps = 5}), "max_lr", "2 values", "1 groups");
  CHECK_REFUSES(optim::OneCycleLR(optimizer, 1, {.total_steps = 5, .anneal_strategy = "exp"}), "anneal_strategy");
  CHECK_REFUSES(optim::LambdaLR(optimizer, [](int64_t) { return -1.0; }), "would be -1");
  CHECK_REFUSES(optim::ReduceLROnPlateau(optimizer, {.mode = "minimum"}), "mode");
  CHECK_REFUSES(optim::ReduceLROnPlateau(optimizer, {.factor = 1}), "factor");
  CHECK_EQ(optimizer.param_groups()[0].lr(), 1);
}

}  // namespace
}  // namespace reel::testing
