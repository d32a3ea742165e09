#include "step.h"

#include <reel/reel.h>

#include <chrono>

namespace reel::bench {
namespace {

std::shared_ptr<optim::Optimizer> make_optimizer(const Workload& work) {
  const std::vector<Tensor> params = work.model->parameters();
  if (work.optimizer == Rule::adam) return std::make_shared<optim::Adam>(optim::Adam(params, {.lr = 3e-4}));
  if (work.optimizer == Rule::adamw) return std::make_shared<optim::AdamW>(optim::AdamW(params, {.lr = 3e-4}));
  return std::make_shared<optim::SGD>(optim::SGD(params, {.lr = 0.01, .momentum = 0.9, .weight_decay = 1e-4}));
}

}  // namespace

Step make_step(const Workload& work, std::string_view mode) {
  auto step = [work, optimizer = make_optimizer(work)](const std::vector<Tensor>& batch) {
    optimizer->zero_grad();
    Tensor loss;
    {
      const Autocast autocast(bfloat16, {.enabled = work.uses_bfloat16});
      loss = work.loss(batch);
    }
    loss.backward();
    optimizer->step();
    return loss;
  };
  if (mode == "eager") return step;
  if (mode == "capture")
    return [fast = std::make_shared<Captured<decltype(step)>>(capture(step))](const std::vector<Tensor>& batch) {
      return (*fast)(batch);
    };
  throw Error(fmt::format("there is no mode \"{}\"", mode));
}

double milliseconds(const std::function<void()>& work, int count) {
  synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) work();
  synchronize();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / count;
}

}  // namespace reel::bench
