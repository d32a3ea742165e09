#include "reel/nn/dropout.h"

namespace reel::detail {

DropoutBase::DropoutBase(Function function, const nn::DropoutOptions& settings)
    : options(settings), function_(function) {
  if (!(options.p >= 0 && options.p <= 1))
    fail("Dropout", "p is a probability, so it must lie in [0, 1], but is {}", options.p);
}

Tensor DropoutBase::forward(const Tensor& input) const {
  return function_(input, {.p = options.p, .training = is_training(), .inplace = options.inplace});
}

std::string DropoutBase::extra_repr() const {
  return fmt::format("p={}, inplace={}", options.p, options.inplace ? "True" : "False");
}

}  // namespace reel::detail
