#include "reel/optim/optimizers.h"

#include <cmath>

#include "optim/helpers.h"
#include "reel/autograd/grad_mode.h"
#include "reel/nn/linear.h"

namespace reel::testing {
namespace {

using Params = const std::vector<Tensor>&;

/// One parameter's update in float64, spelt out with plain ops.
struct Reference {
  Tensor p;
  Tensor a = zeros_like(p);
  Tensor b = zeros_like(p);
  Tensor c = zeros_like(p);
  double step = 0;
};

struct Recipe {
  const char* name;
  std::unique_ptr<optim::Optimizer> (*make)(Params);
  void (*update)(Reference&, const Tensor& gradient);
};

template <class T, class Options>
std::unique_ptr<optim::Optimizer> make(Params params, const Options& options) {
  return std::make_unique<T>(params, options);
}

const Recipe recipes[] = {
    {"plain SGD",
     [](Params p) { return make<optim::SGD>(p, optim::SGDOptions{.lr = 0.1, .dampening = 0.5, .maximize = true}); },
     [](Reference& r, const Tensor& g) { r.p = r.p + 0.1 * g; }},
    {"damped SGD", [](Params p) { return make<optim::SGD>(p, optim::SGDOptions{0.1, 0.9, 0.3, 0.05}); },
     [](Reference& r, const Tensor& g) {
       r.a = 0.9 * r.a + (r.step == 1 ? 1 : 0.7) * (g + 0.05 * r.p);
       r.p = r.p - 0.1 * r.a;
     }},
    {"Nesterov",
     [](Params p) { return make<optim::SGD>(p, optim::SGDOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true}); },
     [](Reference& r, const Tensor& g) {
       r.a = 0.9 * r.a + g;
       r.p = r.p - 0.1 * (g + 0.9 * r.a);
     }},
    {"Adam with amsgrad",
     [](Params p) { return make<optim::Adam>(p, optim::AdamOptions{0.1, {0.5, 0.6}, 1e-2, 0.05, true}); },
     [](Reference& r, const Tensor& raw) {
       const Tensor g = raw + 0.05 * r.p;
       r.a = 0.5 * r.a + 0.5 * g;
       r.b = 0.6 * r.b + 0.4 * g * g;
       r.c = maximum(r.c, r.b);
       r.p = r.p - 0.1 * r.a / (1 - std::pow(0.5, r.step)) / (sqrt(r.c / (1 - std::pow(0.6, r.step))) + 1e-2);
     }},
    {"AdamW", [](Params p) { return make<optim::AdamW>(p, optim::AdamOptions{.lr = 0.1}); },
     [](Reference& r, const Tensor& g) {
       r.a = 0.9 * r.a + 0.1 * g;
       r.b = 0.999 * r.b + 0.001 * g * g;
       r.p = 0.999 * r.p - 0.1 * r.a / (1 - std::pow(0.9, r.step)) / (sqrt(r.b / (1 - std::pow(0.999, r.step))) + 1e-8);
     }},
    {"RMSprop", [](Params p) { return make<optim::RMSprop>(p, optim::RMSpropOptions{}); },
     [](Reference& r, const Tensor& g) {
       r.a = 0.99 * r.a + 0.01 * g * g;
       r.p = r.p - 0.01 * g / (sqrt(r.a) + 1e-8);
     }},
    {"centered RMSprop",
     [](Params p) { return make<optim::RMSprop>(p, optim::RMSpropOptions{0.02, 0.9, 1e-2, 0.05, 0.5, true}); },
     [](Reference& r, const Tensor& raw) {
       const Tensor g = raw + 0.05 * r.p;
       r.a = 0.9 * r.a + 0.1 * g * g;
       r.b = 0.9 * r.b + 0.1 * g;
       r.c = 0.5 * r.c + g / (sqrt(r.a - r.b * r.b) + 1e-2);
       r.p = r.p - 0.02 * r.c;
     }}};

Tensor exact(const Tensor& tensor) { return tensor.detach().cpu().to(float64).clone(); }

/// Small and large, empty, misaligned, channels_last, and with gaps.
std::vector<Tensor> awkward_parameters(DType dtype) {
  const auto random = [&](const Shape& shape) { return randn(shape, {.dtype = dtype}); };
  std::vector<Tensor> params{random({}),
                             random({0, 3}),
                             random({20003}),
                             random({2100}).slice(0, 1),
                             random({4, 3, 5, 5}).contiguous(channels_last),
                             random({6, 10}).slice(1, 0, 10, {.step = 3})};
  for (Tensor& parameter : params) parameter = parameter.detach().requires_grad_();
  return params;
}

DEVICE_TEST("every optimizer follows its formula, for any dtype and layout") {
  for (const Recipe& recipe : recipes) {
    for (const auto& [dtype, tolerance] :
         {std::pair{float64, 1e-12}, {float32, 1e-5}, {bfloat16, 1e-2}, {float16, 2e-3}}) {
      INFO(std::string(recipe.name), " in ", to_string(dtype));
      const std::vector<Tensor> params = awkward_parameters(dtype);
      std::vector<Reference> references;
      for (const Tensor& parameter : params) references.push_back({exact(parameter)});
      const auto optimizer = recipe.make(params);
      for (size_t step = 0; step < 4; ++step) {
        optimizer->zero_grad();
        for (size_t i = 0; i < params.size(); ++i) {
          if (i == step + 2) continue;  // its count must lag behind
          const Tensor gradient = randn(params[i].shape(), {.dtype = dtype});
          params[i].set_grad(gradient);
          ++references[i].step;
          recipe.update(references[i], exact(gradient));
        }
        optimizer->step();
      }
      for (size_t i = 0; i < params.size(); ++i) CHECK_CLOSE(params[i], references[i].p, tolerance);
    }
  }
}

GPU_TEST("a tensor of many chunks is updated once everywhere, and counted once") {
  const Tensor p = with_gradient(zeros({20'000'003}), ones({20'000'003}));
  optim::Adam optimizer({p}, {.lr = 1});
  for (int step = 0; step < 5; ++step) optimizer.step();
  CHECK_VALUES(p.min(), {-5});
  CHECK_VALUES(p.max(), {-5});
  CHECK_VALUES(optimizer.state_dict().at("state.0.step"), {5});
}

DEVICE_TEST("a step is one launch for all groups, and does not synchronize") {
  const auto parameter = [] {
    return with_gradient(ones({2, 3, 2, 2}, {.memory_format = channels_last}),
                         ones({2, 3, 2, 2}, {.memory_format = channels_last}));
  };
  const std::vector<Tensor> p{parameter(), parameter(), parameter()};
  optim::AdamW optimizer({p[0], p[1]}, {.lr = 0.1, .betas = {0.8, 0.9}, .weight_decay = 1});
  const optim::ParamGroup& group = optimizer.add_param_group({p[2]}, {.lr = 0.2, .weight_decay = 0, .amsgrad = true});
  CHECK_EQ(group.momentum(), 0.8);
  CHECK_EQ(group.get("beta2"), 0.9);
  optimizer.step();
  {
    StepLog log;
    optimizer.step();
    CHECK_EQ(log.entries.size(), 1);
    CHECK(log.host_effects.empty());
  }
  CHECK_VALUES(p[1].mean(), {0.62});
  CHECK_VALUES(p[2].mean(), {0.6});
}

DEVICE_TEST("more tensors, groups and dtypes than one launch holds") {
  std::vector<Tensor> params;
  for (int i = 0; i < 900; ++i) {
    const TensorOptions options{.dtype = i % 9 == 0 ? float64 : float32};
    params.push_back(with_gradient(zeros({2}, options), ones({2}, options)));
  }
  optim::SGD optimizer(std::vector(params.begin() + 100, params.end()), {.lr = 100, .momentum = 0.5});
  for (size_t i = 0; i < 100; ++i) optimizer.add_param_group({params[i]}, {.lr = static_cast<double>(i)});
  optimizer.step();
  for (size_t i = 0; i < params.size(); ++i) {
    const double want = -static_cast<double>(std::min<size_t>(i, 100));
    CHECK(params[i].to_vector<double>() == std::vector{want, want});
  }
}

/// Keeps the last launch, and repeats it as a captured step would.
struct Replay : detail::Observer {
  std::unique_ptr<detail::Primitive> primitive;
  std::vector<detail::Operand> operands;
  std::vector<detail::HostValue> values;

  void on_launch(const detail::Launch& launch) override {
    primitive = launch.primitive.clone();
    operands.assign(launch.operands.begin(), launch.operands.end());
    values.assign(launch.values.begin(), launch.values.end());
    proceed(launch);
  }
  void again() {
    for (detail::HostValue& value : values) value.bits = value.source->next();
    const detail::ObserverScope unobserved(nullptr);
    detail::launch({*primitive, operands, values, default_device()});
  }
};

DEVICE_TEST("a repeated launch advances the count and sees a new rate") {
  const Tensor p = with_gradient(ones({}), ones({}));
  optim::Adam optimizer({p}, {.lr = 0.1});
  {
    Replay replay;
    optimizer.step();
    for (int step = 0; step < 3; ++step) replay.again();
    optimizer.param_groups()[0].set_lr(0.01);
    replay.again();
  }
  CHECK_VALUES(p, {0.59});
}

DEVICE_TEST("step_unless leaves parameters, moments and counts alone") {
  const Tensor p = with_gradient(ones({3000}), ones({3000}));
  optim::SGD optimizer({p}, {.lr = 1, .momentum = 0.9, .dampening = 0.5});
  optimizer.step_unless(tensor(true));
  CHECK_VALUES(p.mean(), {1});
  optimizer.step_unless(tensor(0.0));
  CHECK_VALUES(p.mean(), {0});  // undamped, since it was the first step
}

DEVICE_TEST("a fresh optimizer resumes bit for bit") {
  for (const Recipe& recipe : recipes) {
    INFO(std::string(recipe.name));
    const Tensor gradient = randn({50});
    const Tensor p = with_gradient(randn({50}), gradient);
    const Tensor idle = zeros({2}, {.requires_grad = true});
    const auto first = recipe.make({idle, p});
    first->step();
    first->param_groups()[0].set_lr(0.003);
    const Tensor q = with_gradient(p.clone(), gradient);
    const auto second = recipe.make({idle, q});
    const StateDict fresh = snapshot(second->state_dict());
    second->load_state_dict(first->state_dict());
    first->step();
    second->step();
    CHECK(equal(p, q));
    CHECK(same_state(first->state_dict(), second->state_dict()));
    second->load_state_dict(fresh);
    CHECK(same_state(second->state_dict(), fresh));
  }
}

TEST_CASE("an optimizer's state that does not fit names every key and changes nothing") {
  optim::Adam optimizer({with_gradient(ones({2}), ones({2})), with_gradient(ones({3}), ones({3}))});
  optimizer.step();
  StateDict state = snapshot(optimizer.state_dict());
  optimizer.step();
  const StateDict before = snapshot(optimizer.state_dict());
  state.erase("state.0.exp_avg_sq");
  state["state.0.step"] = tensor(-1);
  state["state.1.exp_avg"] = ones({4});
  state["state.1.momentum_buffer"] = ones({3});
  state["state.2.step"] = tensor(1);
  state["param_groups.0.beta1"] = tensor(1.0);
  state["param_groups.0.size"] = tensor(3);
  state["param_groups.0.lr"] = tensor(0.5);
  CHECK_REFUSES(optimizer.load_state_dict(state), "state.0.exp_avg_sq", "state.0.step",
                "state.1.exp_avg\" has shape [4]", "state.1.momentum_buffer", "state.2.step", "param_groups.0.beta1",
                "param_groups.0.size");
  CHECK(same_state(optimizer.state_dict(), before));
}

DEVICE_TEST("the state follows its parameter through Module::to") {
  nn::Linear layer(2, 2, {.bias = false});
  const Tensor start = layer.weight.detach().clone();
  optim::SGD optimizer(layer.parameters(), {.lr = 1, .momentum = 0.5});
  layer.weight.set_grad(ones({2, 2}));
  optimizer.step();
  layer.to("cpu", float64);
  optimizer.step();
  CHECK_CLOSE(layer.weight, start - 2.5);
}

TEST_CASE("a moment does not linger among the subnormal numbers") {
  const Tensor p = with_gradient(ones({1}), ones({1}));
  optim::Adam optimizer({p});
  optimizer.step();
  optimizer.zero_grad({.set_to_none = false});
  for (int step = 0; step < 1200; ++step) optimizer.step();
  CHECK_EQ(optimizer.state_dict().at("state.0.exp_avg").item<double>(), 0);
}

TEST_CASE("a step between forward and backward is noticed") {
  const Tensor p = with_gradient(ones({2}), ones({2}));
  const Tensor loss = (p * p).sum();
  optim::SGD({p}).step();
  CHECK_THROWS_AS(loss.backward(), Error);
}

struct Adagrad : optim::Optimizer {
  Adagrad(Params params, double lr) : Optimizer(params, {{"lr", lr, 0}}) {}
  void step() override {
    const NoGrad no_grad;
    for (const optim::ParamGroup& group : param_groups()) {
      for (const Tensor& p : group.params()) {
        p.sub_(p.grad() / state(p, "sum").add_(p.grad().square()).sqrt(), {.alpha = group.lr()});
      }
    }
  }
};

DEVICE_TEST("a user's optimizer gets groups, state and skipping") {
  const Tensor p = with_gradient(zeros({1}), full({1}, 3.0));
  const Tensor q = with_gradient(zeros({1}), full({1}, 3.0));
  Adagrad first({p}, 1);
  first.add_param_group({q}, {{"lr", 2}});
  first.step();
  Adagrad second({p}, 7);
  second.add_param_group({q});
  second.load_state_dict(first.state_dict());
  p.set_grad(full({1}, 4.0));
  second.step_unless(tensor(1));
  second.step_unless(tensor(0));
  CHECK_VALUES(p, {-1.8});
  CHECK_VALUES(q, {-2 - std::sqrt(2)});
}

TEST_CASE("bad optimizers are refused") {
  const Tensor p = ones({2}, {.requires_grad = true});
  CHECK_REFUSES(optim::SGD({p}, {.lr = -1}), "lr", "at least 0", "-1");
  CHECK_REFUSES(optim::Adam({p}, {.lr = NAN}), "lr", "nan");
  CHECK_REFUSES(optim::Adam({p}, {.betas = {0.9, 1}}), "beta2", "below 1");
  CHECK_REFUSES(optim::SGD({p}, {.nesterov = true}), "nesterov", "momentum");
  CHECK_REFUSES(optim::SGD({p * 2}), "parameter 0", "leaf");
  CHECK_REFUSES(optim::SGD({p, p}), "parameter 1", "twice");
  CHECK_REFUSES(optim::SGD({p, Tensor()}), "parameter 1", "undefined");
  CHECK_REFUSES(optim::SGD({tensor({1})}), "int64");
  CHECK_REFUSES(optim::SGD(nn::Module().parameters()).step(), "no parameters");
  optim::SGD optimizer({p});
  CHECK_REFUSES(optimizer.add_param_group({p}), "twice");
  CHECK_REFUSES(optimizer.add_param_group({ones({1})}, {.momentum = -1}), "momentum");
  CHECK_EQ(optimizer.param_groups().size(), 1);
  CHECK_REFUSES(optimizer.param_groups()[0].get("beta1"), "beta1", "dampening");
  CHECK_REFUSES(optimizer.step_unless(ones({2})), "[2]");
}

}  // namespace
}  // namespace reel::testing
