#pragma once

#include <functional>
#include <string>
#include <vector>

#include "reel/tensor/tensor.h"

namespace reel::bench {

/// A call to time. Its backward pass is timed too if an operand requires a gradient.
struct Trial {
  TensorList operands;
  std::function<Tensor(const TensorList&)> call;
};

struct OpCase {
  std::string group;
  std::string name;
  /// Sets the trial up from a random [N, C, H, W] tensor.
  std::function<Trial(const Tensor&)> prepare;
};

/// pytorch_ops.py has the same list.
std::vector<OpCase> op_cases();

}  // namespace reel::bench
