// A radiance field: a narrow perceptron on very many points.
#include <reel/reel.h>

#include <numbers>

#include "parts.h"

namespace reel::bench {
namespace {

struct Nerf : nn::Module {
  Tensor& frequencies = buffer("frequencies", exp2(arange(8.0)) * std::numbers::pi);
  nn::Sequential& field = child("field", perceptron<nn::ReLU>({3 + 2 * 3 * 8, 64, 64, 64, 64, 4}));

  Tensor forward(const Tensor& points) {
    const Tensor angles = (points.unsqueeze(2) * frequencies).flatten(1);
    return field(cat({points, angles.sin(), angles.cos()}, 1)).sigmoid();
  }
};

}  // namespace

Workload nerf(bool small) {
  const int64_t count = small ? 256 : 1 << 18;
  const auto model = std::make_shared<Nerf>();
  return {.model = model,
          .draw_batch = [count] { return Batch{rand({count, 3}), rand({count, 4})}; },
          .loss = [model](const Batch& b) { return mse_loss(model->forward(b[0]), b[1]); },
          .optimizer = Rule::adam,
          .autocast = true};
}

}  // namespace reel::bench
