// Clipping, scaling and averaging: the other users of the multi-tensor primitive.
#include <cmath>

#include "optim/helpers.h"
#include "reel/autograd/grad_mode.h"
#include "reel/nn/clip.h"
#include "reel/optim/ema.h"
#include "reel/optim/grad_scaler.h"
#include "reel/optim/optimizers.h"
#include "support/launch_checks.h"

namespace reel::testing {
namespace {

Tensor holding(const Tensor& gradient) { return with_gradient(zeros_like(gradient), gradient); }

DEVICE_TEST("clip_grad_norm_ scales by the norm of all gradients together") {
  for (const double order : {2.0, 1.0, 3.0, double{INFINITY}}) {
    INFO(order);
    const std::vector<Tensor> gradients{randn({70001}), randn({5, 7}, {.dtype = float64}).t(), randn({9}).slice(0, 1),
                                        randn({300}, {.dtype = bfloat16}), zeros({0})};
    std::vector<Tensor> params{zeros({1}, {.requires_grad = true})};
    double want = 0;
    for (const Tensor& gradient : gradients) {
      params.push_back(holding(gradient.clone()));
      for (const double x : gradient.to_vector<double>()) {
        want = std::isinf(order) ? std::max(want, std::abs(x)) : want + std::pow(std::abs(x), order);
      }
    }
    if (!std::isinf(order)) want = std::pow(want, 1 / order);
    params.push_back(params[1]);
    const Tensor norm = nn::clip_grad_norm_(params, 0.5, {.norm_type = order});
    CHECK(norm.dtype() == float64);
    CHECK_VALUES(norm, {want});
    for (size_t i = 0; i < gradients.size(); ++i) {
      CHECK_CLOSE(params[i + 1].grad().to(float64) * (want / 0.5), gradients[i], i == 3 ? 4e-3 : 1e-5);
    }
  }
}

DEVICE_TEST("clip_grad_norm_ leaves small gradients alone, in two launches and without synchronizing") {
  const std::vector<Tensor> params{holding(tensor({3.0})), holding(tensor({0.0, -4.0}))};
  Tensor norm;
  {
    StepLog log;
    norm = nn::clip_grad_norm_(params, 6);
    CHECK_EQ(log.entries.size(), 2);
    CHECK(log.host_effects.empty());
  }
  CHECK_VALUES(norm, {5});
  CHECK_VALUES(params[1].grad(), {0, -4}, 0);
  CHECK_VALUES(nn::clip_grad_norm_({}, 1), {0});
}

DEVICE_TEST("clipping passes NaN on, or reports it") {
  const Tensor p = holding(tensor({1.0, double{NAN}, -7.0, 7.0}));
  CHECK_REFUSES(nn::clip_grad_norm_({p}, 1, {.error_if_nonfinite = true}), "nan");
  nn::clip_grad_value_({p}, 2);
  CHECK_VALUES(p.grad(), {1, NAN, -2, 2});
  CHECK_VALUES(nn::clip_grad_norm_({p}, 1, {.norm_type = INFINITY}), {NAN});
  CHECK_VALUES(p.grad(), {NAN, NAN, NAN, NAN});
  CHECK_REFUSES(nn::clip_grad_norm_({p}, -1), "max_norm");
  CHECK_REFUSES(nn::clip_grad_norm_({p}, 1, {.norm_type = 0}), "norm_type");
  CHECK_REFUSES(nn::clip_grad_value_({p}, -1), "clip_value");
}

GPU_TEST("parameters on both devices are clipped and stepped together") {
  const std::vector<Tensor> params{holding(tensor({3.0})), holding(tensor({4.0}, {.device = "cpu"}))};
  CHECK_VALUES(nn::clip_grad_norm_(params, 1), {5});
  optim::SGD(params, {.lr = 1}).step_unless(tensor(0.0));
  CHECK_VALUES(params[0], {-0.6});
  CHECK_VALUES(params[1], {-0.8});
}

DEVICE_TEST("GradScaler skips, backs off and grows without synchronizing") {
  const Tensor p = zeros({2000}, {.requires_grad = true});
  optim::Adam optimizer({p}, {.lr = 1});
  GradScaler scaler({.init_scale = 8, .growth_interval = 2});
  std::vector<double> scales;
  for (const double last : {1.0, double{INFINITY}, 1.0, 1.0, double{NAN}, 1e38}) {
    const Tensor slope = ones({2000});
    slope[1999].fill_(last);
    {
      StepLog log;
      optimizer.zero_grad();
      scaler.scale((p * slope).sum()).backward();
      scaler.step(optimizer);
      scaler.update();
      CHECK(log.host_effects.empty());
    }
    scales.push_back(scaler.get_scale());
  }
  CHECK(scales == std::vector{8.0, 4.0, 4.0, 8.0, 4.0, 2.0});
  CHECK_CLOSE(p, full({2000}, -3.0));
  CHECK_VALUES(optimizer.state_dict().at("state.0.step"), {3});
}

DEVICE_TEST("GradScaler unscales once, and judges each optimizer on its own") {
  const Tensor good = holding(tensor({8.0}));
  const Tensor bad = holding(tensor({double{INFINITY}}));
  optim::SGD first({good}, {.lr = 1});
  optim::SGD second({bad}, {.lr = 1});
  GradScaler scaler({.init_scale = 4});
  CHECK_REFUSES(scaler.update(), "no step");
  scaler.unscale_(first);
  CHECK_VALUES(good.grad(), {2});
  CHECK_REFUSES(scaler.unscale_(first), "already");
  scaler.step(first);
  scaler.step(second);
  CHECK_REFUSES(scaler.step(first), "already");
  scaler.update();
  CHECK_VALUES(good, {-2});
  CHECK_VALUES(bad, {0});
  CHECK_EQ(scaler.get_scale(), 2);

  GradScaler resumed;
  StateDict state = snapshot(scaler.state_dict());
  resumed.load_state_dict(state);
  CHECK(same_state(resumed.state_dict(), state));
  state["scale"] = tensor(0.0);
  CHECK_REFUSES(resumed.load_state_dict(state), "scale");
  CHECK_EQ(resumed.get_scale(), 2);

  GradScaler off({.enabled = false});
  CHECK(off.scale(good).is_same(good));
  off.step(first);
  off.update();
  CHECK_VALUES(good, {-4});
  optim::SGD half({holding(ones({1}, {.dtype = float16}))});
  CHECK_REFUSES(scaler.step(half), "float16", "Autocast");
  CHECK_REFUSES(GradScaler({.growth_factor = 1}), "growth_factor");
}

struct Averaged : nn::Module {
  Tensor& weight = parameter("weight", zeros({3}, {.dtype = bfloat16}));
  Tensor& tied = parameter("tied", weight);
  Tensor& mean = buffer("mean", zeros({1}));
  Tensor& count = buffer("count", tensor(0));

  void fill(double value) {
    for (const auto& [name, tensor] : state_dict()) tensor.fill_(value);
  }
};

DEVICE_TEST("EMA averages in float32, lends its values and resumes") {
  Averaged model;
  optim::EMA ema(model, {.decay = 0.999});
  optim::EMA with_buffers(model, {.decay = 0.5, .use_buffers = true});
  for (const double value : {1.0, 2.0}) {
    model.fill(value);
    ema.update();
    with_buffers.update();
  }
  const StateDict averaged = ema.averaged_state_dict();
  CHECK_VALUES(averaged.at("tied"), {1.001, 1.001, 1.001});
  CHECK_VALUES(averaged.at("mean"), {2});
  CHECK_VALUES(with_buffers.averaged_state_dict().at("count"), {2});
  {
    const auto in_use = with_buffers.use();
    CHECK_VALUES(model.weight, {1.5, 1.5, 1.5});
    CHECK_VALUES(model.mean, {1.5});
    CHECK_REFUSES(with_buffers.update(), "use()");
  }
  CHECK_VALUES(model.weight, {2, 2, 2});

  optim::EMA resumed(model, {.decay = 0.1});
  CHECK_REFUSES(resumed.load_state_dict(with_buffers.state_dict()), "average.mean");
  resumed.load_state_dict(snapshot(ema.state_dict()));
  ema.update();
  resumed.update();
  CHECK(same_state(resumed.state_dict(), ema.state_dict()));
  CHECK_REFUSES(optim::EMA(model, {.decay = 2}), "decay");
}

#if REEL_WITH_CUDA
/// Has NVRTC compile the GPU's kernel for each launch, which needs no GPU.
struct CompileForGpu : detail::Observer {
  void on_launch(const detail::Launch& launch) override {
    CHECK_EQ(compile_for_gpu(launch.primitive, launch.operands), 1);
    proceed(launch);
  }
};

TEST_CASE("every rule compiles for the GPU") {
  Averaged model;
  model.weight.set_grad(ones_like(model.weight));
  const Tensor wide = holding(ones({1}, {.dtype = float64}));
  optim::SGD sgd({holding(ones({1}))});
  optim::Adam adam({model.weight, wide});
  optim::RMSprop rmsprop({holding(ones({1}, {.dtype = float16}))});
  optim::EMA ema(model);
  GradScaler scaler;
  CompileForGpu compile;
  scaler.step(sgd);
  scaler.update();
  adam.step();
  rmsprop.step();
  ema.update();
  nn::clip_grad_norm_({model.weight}, 1);
  nn::clip_grad_norm_({wide}, 1, {.norm_type = 3});
  nn::clip_grad_value_({wide}, 1);
}
#endif

}  // namespace
}  // namespace reel::testing
