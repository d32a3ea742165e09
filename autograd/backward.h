#pragma once

#include <optional>
#include <vector>

#include "reel/tensor/tensor.h"

namespace reel::autograd {

struct GradOptions {
  TensorList grad_outputs{};           ///< one for each output; needed unless the output has one element
  std::optional<bool> retain_graph{};  ///< by default as `create_graph`
  bool create_graph = false;
  bool allow_unused = false;  ///< an input that the outputs do not depend on gets an undefined gradient, not an error
};

/// The gradients of `outputs` with respect to `inputs`. No tensor's grad() changes.
[[nodiscard]] std::vector<Tensor> grad(const TensorList& outputs, const TensorList& inputs,
                                       const GradOptions& options = {});

/// Tensor::backward from several tensors at once.
void backward(const TensorList& outputs, const GradOptions& options = {});

}  // namespace reel::autograd
