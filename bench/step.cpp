#include "step.h"

#include <reel/reel.h>

#include <algorithm>
#include <chrono>

namespace reel::bench {
namespace {

std::shared_ptr<optim::Optimizer> make_optimizer(Rule rule, const std::vector<Tensor>& params) {
  if (rule == Rule::adam) return std::make_shared<optim::Adam>(optim::Adam(params, {.lr = 3e-4}));
  if (rule == Rule::adamw) return std::make_shared<optim::AdamW>(optim::AdamW(params, {.lr = 3e-4}));
  return std::make_shared<optim::SGD>(optim::SGD(params, {.lr = 0.01, .momentum = 0.9, .weight_decay = 1e-4}));
}

Step::Function eager_step(const Workload& work) {
  if (work.optimizer == Rule::inference) {
    return [work](const Batch& batch) {
      const NoGrad no_grad;
      return work.loss(batch);
    };
  }
  std::vector<Tensor> params = work.model->parameters();
  std::erase_if(params, [](const Tensor& param) { return !param.requires_grad(); });
  return [work, params, optimizer = make_optimizer(work.optimizer, params)](const Batch& batch) {
    optimizer->zero_grad();
    Tensor loss;
    {
      const Autocast autocast(bfloat16, {.enabled = work.autocast});
      loss = work.loss(batch);
    }
    loss.backward();
    if (work.max_grad_norm) nn::clip_grad_norm_(params, *work.max_grad_norm);
    optimizer->step();
    return loss;
  };
}

}  // namespace

Step::Step(const Workload& work, Mode mode) : eager_(eager_step(work)) {
  if (mode == Mode::eager) return;
  captured_.emplace(capture(eager_, {.fuse = mode != Mode::capture_unfused, .frozen = mode == Mode::frozen}));
}

Mode mode_named(std::string_view name) {
  if (name == "eager") return Mode::eager;
  if (name == "capture") return Mode::capture;
  if (name == "frozen") return Mode::frozen;
  throw Error(fmt::format("there is no mode \"{}\"; there are eager, capture and frozen", name));
}

std::vector<Batch> draw_cycle(const Workload& work) {
  std::vector<Batch> batches(work.cycle_length);
  std::ranges::generate(batches, std::cref(work.draw_batch));
  return batches;
}

double milliseconds(const std::function<void()>& work, int count) {
  synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) work();
  synchronize();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / count;
}

}  // namespace reel::bench
