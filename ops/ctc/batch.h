#pragma once

#include <string_view>

#include "reel/runtime/route.h"
#include "reel/tensor/tensor.h"

namespace reel::detail::ctc {

/// `log_probs` as [steps, batch, classes], once it and `blank` have been checked.
Tensor checked_log_probs(std::string_view name, const Tensor& log_probs, int64_t blank);

/// The checked arguments of the loss. The integers are still where the caller had them.
struct Batch {
  Tensor log_probs;  ///< float32 or float64
  Tensor targets;    ///< [batch, longest] or [total]
  Tensor input_lengths;
  Tensor target_lengths;
  int64_t blank;
};

/// Gives each sample's loss, on the tape.
using LossRoute = Route<Tensor(const Batch&)>;
inline constinit LossRoute loss_route;

}  // namespace reel::detail::ctc
