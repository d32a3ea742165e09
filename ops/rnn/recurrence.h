#pragma once

#include "reel/ops/rnn/layer.h"

// The part of a layer that is sequential. What is not, native_layer() does before and after in large matrix products.
// Tensors are [directions, steps, batch, ...], or [directions, batch, ...] if they hold one step, and weights are
// [directions, ...]. Rows and columns may be padded with zeros, so widths come from Sizes.
namespace reel::detail::rnn {

/// What both sweeps work with. The forward recurrence fills those of the last three that are present.
struct Recurrence {
  Tensor lengths{};
  Tensor weight_hh{};
  Tensor weight_hr{};
  Tensor gates{};        ///< the transformed input, which the forward recurrence turns into activations
  Tensor old_h{};        ///< the state that enters each step
  Tensor extra{};        ///< Activations::extra, in the math dtype
  Tensor unprojected{};  ///< the input of the projection
};

struct ForwardRecurrence {
  Tensor bias_ih{};
  Tensor bias_hh{};
  Tensor h{};  ///< the initial state, which becomes the final one
  Tensor c{};  ///< in the math dtype
  Tensor output{};
};

struct BackwardRecurrence {
  Tensor d_output{};
  Tensor dh{};  ///< of the final state, which becomes that of the initial one
  Tensor dc{};  ///< in the math dtype
  Tensor d_gates{};
  Tensor d_hidden_gates{};  ///< a GRU's; in other cells it would equal `d_gates`
  Tensor d_projected{};
};

/// One matrix product and one kernel per step, for both directions together; twice that with a projection.
void recur_in_steps(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence,
                    const ForwardRecurrence& forward);
void recur_in_steps(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence,
                    const BackwardRecurrence& backward);

/// One kernel for all steps, which keeps weight_hh on the GPU's chip. False if the layer is not one that it takes.
bool sweep_on_chip(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence,
                   const ForwardRecurrence& forward);
bool sweep_on_chip(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence,
                   const BackwardRecurrence& backward);

}  // namespace reel::detail::rnn
