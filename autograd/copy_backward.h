#pragma once

#include "reel/autograd/record.h"

namespace reel::detail {

/// The backward closure of a copy or a cast. The tape itself takes the gradient to the source's shape, dtype and
/// device, so this one accepts a gradient of any dtype.
struct CopyBackward {
  autograd::Grads operator()(const autograd::Backward& step) const { return {step.grad()}; }
};

}  // namespace reel::detail
