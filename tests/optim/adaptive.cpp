// The optimizers beyond SGD, Adam and RMSprop; resizing; and schedules made of others.
#include <reel/reel.h>

#include <cmath>

#include "optim/helpers.h"

using namespace reel;
using namespace reel::testing;

namespace {

using Maker = std::function<std::unique_ptr<optim::Optimizer>(const Tensor&)>;

template <class Kind>
Maker maker() {
  return [](const Tensor& parameter) { return std::make_unique<Kind>(std::vector{parameter}); };
}

std::vector<Maker> makers() {
  return {maker<optim::Adagrad>(), maker<optim::Adadelta>(),  maker<optim::Adamax>(), maker<optim::RAdam>(),
          maker<optim::NAdam>(),   maker<optim::Adafactor>(), maker<optim::Muon>()};
}

void descend(optim::Optimizer& optimizer, const Tensor& parameter) {
  optimizer.zero_grad();
  parameter.pow(4).sum().backward();
  optimizer.step();
}

Tensor rosenbrock(optim::Optimizer& optimizer, const Tensor& x, const Tensor& y) {
  optimizer.zero_grad();
  Tensor loss = (1 - x).square() + 100 * (y - x.square()).square();
  loss.backward();
  return loss;
}

Tensor variable(double value) { return tensor(value, {.dtype = float64, .requires_grad = true}); }

Tensor rates(optim::LRScheduler& schedule, int steps) {
  std::vector<double> seen;
  for (int step = 0; step < steps; ++step, schedule.step()) seen.push_back(schedule.get_last_lr()[0]);
  return tensor(seen);
}

}  // namespace

DEVICE_TEST("each optimizer resumes from its state, and replays with a moving rate") {
  for (const Maker& make : makers()) {
    const Tensor start = randn({3, 2});
    const Tensor eager = start.clone().requires_grad_();
    const auto first = make(eager);
    descend(*first, eager);
    CHECK(eager.pow(4).sum().item<float>() < start.pow(4).sum().item<float>());

    const Tensor resumed = eager.detach().clone().requires_grad_();
    const auto second = make(resumed);
    second->load_state_dict(snapshot(first->state_dict()));
    auto step = capture([&] { descend(*second, resumed); });
    for (int i = 1; i <= 6; ++i) {
      for (const auto* optimizer : {&first, &second}) (*optimizer)->param_groups()[0].set_lr(0.1 / i);
      descend(*first, eager);
      step();
    }
    CHECK(step.replays() > 0);
    CHECK_CLOSE(resumed, eager, 1e-3);
  }
}

DEVICE_TEST("Muon's step has singular values near 1") {
  const Tensor gradient = eye(4, 2) * tensor({5.0, -0.2});
  const Tensor weight = with_gradient(zeros({4, 2}), gradient);
  optim::Muon({weight}, {.lr = 1}).step();
  CHECK_CLOSE(weight / std::sqrt(2.0), -gradient.sign(), 0.32);
  CHECK_REFUSES(optim::Muon({zeros({3})}), "Muon", "[3]");
}

DEVICE_TEST("L-BFGS finds Rosenbrock's minimum, and resumes") {
  const optim::LBFGSOptions options{.max_iter = 10, .history_size = 4, .line_search_fn = "strong_wolfe"};
  const Tensor x = variable(-1.2);
  const Tensor y = variable(1);
  optim::LBFGS optimizer({x, y}, options);
  CHECK_VALUES(optimizer.step([&] { return rosenbrock(optimizer, x, y); }), {24.2});

  const Tensor other_x = variable(x.item<double>());
  const Tensor other_y = variable(y.item<double>());
  optim::LBFGS resumed({other_x, other_y}, options);
  resumed.load_state_dict(snapshot(optimizer.state_dict()));
  resumed.step([&] { return rosenbrock(resumed, other_x, other_y); });
  optimizer.step([&] { return rosenbrock(optimizer, x, y); });
  CHECK_CLOSE(other_x, x, 1e-12);

  for (int i = 0; i < 4; ++i) optimizer.step([&] { return rosenbrock(optimizer, x, y); });
  CHECK_VALUES(stack({x, y}), {1, 1}, 1e-4);
  CHECK_REFUSES(static_cast<optim::Optimizer&>(optimizer).step(), "LBFGS", "closure");
}

DEVICE_TEST("L-BFGS without a line search solves a quadratic, and with one backs away from NaN") {
  const Tensor x = ones({3}, {.requires_grad = true});
  const auto minimise = [&](const optim::LBFGSOptions& options, const std::function<Tensor()>& compute) {
    optim::LBFGS optimizer({x}, options);
    optimizer.step([&] {
      optimizer.zero_grad();
      Tensor loss = compute();
      loss.backward();
      return loss;
    });
  };
  minimise({}, [&] { return ((x - 2).square() * arange(1, 4)).sum(); });
  CHECK_VALUES(x, {2, 2, 2}, 1e-3);
  minimise({.lr = 50, .max_iter = 60, .line_search_fn = "strong_wolfe"}, [&] { return (10 * x - x.log()).sum(); });
  CHECK_VALUES(x, {0.1, 0.1, 0.1}, 1e-3);
}

DEVICE_TEST("a parameter's rows take their state with them") {
  const Tensor start = randn({3, 2});
  const Tensor points = start.clone().requires_grad_();
  const Tensor twin = start.clone().requires_grad_();
  optim::Adam optimizer({points}, {.lr = 0.1});
  optim::Adam unchanged({twin}, {.lr = 0.1});
  descend(optimizer, points);
  descend(unchanged, twin);

  optimizer.select_rows(points, tensor({2, 0}));
  optimizer.append_rows(points, ones({3, 2}));
  optimizer.select_rows(points, tensor({true, true, false, true, true}));
  CHECK_VALUES(optimizer.state_dict().at("state.0.exp_avg").slice(0, 2), {0, 0, 0, 0});
  CHECK_REFUSES(optimizer.select_rows(points, tensor({9})), "select_rows", "9");
  CHECK_REFUSES(optimizer.append_rows(points, ones({1, 3})), "append_rows", "[1, 3]");
  CHECK_REFUSES(optimizer.append_rows(twin, ones({1, 2})), "append_rows", "no parameter");
  descend(optimizer, points);
  descend(unchanged, twin);
  CHECK(points.size(0) == 4);
  CHECK_CLOSE(points.slice(0, 0, 2), twin[tensor({2, 0})]);

  twin.set_data(ones({5, 2}));
  CHECK_REFUSES(descend(unchanged, twin), "Optimizer", "append_rows");

  optim::Adafactor factored({twin});
  descend(factored, twin);
  factored.select_rows(twin, tensor({1}));
  factored.append_rows(twin, ones({2, 2}));
  descend(factored, twin);
  CHECK(factored.state_dict().at("state.0.row_var").shape() == Shape{3, 1});
  CHECK(factored.state_dict().at("state.0.col_var").shape() == Shape{1, 2});
}

TEST_CASE("schedules follow one another, or act together") {
  optim::SGD optimizer({zeros({1})}, {.lr = 1});
  optim::LinearLR warmup(optimizer, {.start_factor = 0.5, .total_iters = 2});
  optim::ConstantLR low(optimizer, {.factor = 0.1, .total_iters = 2});
  optim::MultiplicativeLR halving(optimizer, [](int64_t) { return 0.5; });
  optim::ChainedScheduler both({low, halving});
  CHECK_VALUES(rates(both, 4), {0.1, 0.05, 0.25, 0.125});

  optim::SequentialLR sequence(optimizer, {warmup, both}, {3});
  CHECK_VALUES(rates(sequence, 4), {0.5, 0.75, 1, 0.1});
  const StateDict state = sequence.state_dict();
  optim::SequentialLR resumed(optimizer, {warmup, both}, {3});
  resumed.load_state_dict(state);
  CHECK_VALUES(rates(resumed, 2), {0.05, 0.25});

  CHECK_REFUSES(optim::SequentialLR(optimizer, {warmup, both}, {}), "SequentialLR", "milestones");
  optim::SGD other({zeros({1})});
  CHECK_REFUSES(optim::SequentialLR(other, {warmup}, {}), "SequentialLR", "another optimizer");
}
