#pragma once

#include "reel/ops/rnn/layer.h"
#include "reel/runtime/launch.h"

// The sequential part of a layer. native_layer() does the rest before and after it, in large matrix products.
// Tensors are [directions, steps, batch, ...], or [directions, batch, ...] if they hold one step, and weights are
// [directions, ...]. Rows and columns may be padded with zeros, so widths come from Sizes.
namespace reel::detail::rnn {

/// What the forward and the backward pass share. The forward pass fills those of the last three that are present.
struct Recurrence {
  Tensor lengths{};
  Tensor weight_hh{};
  Tensor weight_hr{};
  Tensor gates{};        ///< the transformed input, which the forward pass turns into activations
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

/// All steps in one persistent kernel, which keeps weight_hh in registers and shared memory. Its operands are the views
/// of persistent_forward or persistent_backward.
struct PersistentRecurrence final : PrimitiveOf<PersistentRecurrence> {
  PersistentRecurrence(const Spec& layer, const Sizes& layer_sizes, bool backward)
      : spec(layer), sizes(layer_sizes), is_backward(backward) {}

  [[nodiscard]] const char* name() const override { return is_backward ? "rnn_persistent_backward" : "rnn_persistent"; }
  void describe(Key& key) const override {
    key << spec.cell << spec.clip.min << spec.clip.max << sizes.hidden << is_backward;
  }

  Spec spec;
  Sizes sizes;
  bool is_backward;
};

}  // namespace reel::detail::rnn
