#pragma once

#include <reel/autograd/grad_mode.h>
#include <reel/ops/creation/creation.h>
#include <reel/ops/elementwise/elementwise.h>

namespace example {

/// The share of the images whose label gets the highest score from `model`, which is left in eval mode.
template <class Model>
double accuracy(Model& model, const reel::Tensor& images, const reel::Tensor& labels, int64_t batch_size = 500) {
  model.eval();
  const reel::NoGrad no_grad;
  reel::Tensor correct = reel::zeros({}, {.dtype = reel::int64});
  for (int64_t first = 0; first < labels.numel(); first += batch_size) {
    const reel::Tensor scores = model.forward(images.slice(0, first, first + batch_size));
    correct += (scores.argmax(1) == labels.slice(0, first, first + batch_size)).sum();
  }
  return correct.item<double>() / static_cast<double>(labels.numel());
}

}  // namespace example
