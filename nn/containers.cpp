#include "reel/nn/containers.h"

namespace reel::nn {

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  if (!function_) detail::fail("Lambda", "the function is empty");
}

Tensor Sequential::forward(const Tensor& input) const {
  Tensor x = input;
  for (const Child& stage : child_slots()) {
    if (stage.forward == nullptr) {
      detail::fail("Sequential", "\"{}\" was added with child(), so it is no stage; add it with append()", stage.name);
    }
    x = stage.forward(*stage.module, x);
  }
  return x;
}

Tensor Flatten::forward(const Tensor& input) const { return input.flatten(options.start_dim, options.end_dim); }

std::string Flatten::extra_repr() const {
  return fmt::format("start_dim={}, end_dim={}", options.start_dim, options.end_dim);
}

Tensor Unflatten::forward(const Tensor& input) const { return input.unflatten(dim, unflattened_size); }

std::string Unflatten::extra_repr() const { return fmt::format("dim={}, unflattened_size={}", dim, unflattened_size); }

}  // namespace reel::nn
