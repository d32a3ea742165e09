#pragma once

#include "reel/backend/portable/view.kernel.h"
#include "reel/ops/rnn/cell.kernel.h"

// One step of a layer in both its directions, with an item for each hidden unit of each sequence. The step's number is
// an argument and the operands are whole buffers, so one plan serves the whole loop. Absent operands are passed over.
// Operands with a time dimension are [directions, steps, batch, ...], the others [directions, batch, ...].
namespace reel::detail::rnn {

/// Which unit an item stands for.
struct Unit {
  int64_t index;
  int64_t sequence;
  int64_t direction;
  int64_t time;
  bool active;  ///< within the sequence's length
};

struct StepShape {
  int64_t steps;
  int64_t batch;
  int64_t width;

  [[nodiscard]] Unit locate(int64_t item, int64_t step, const View<const int64_t>& lengths) const {
    const int64_t index = peel(item, width);
    const int64_t sequence = peel(item, batch);
    const int64_t time = item == 0 ? step : steps - 1 - step;
    return {index, sequence, item, time, !lengths || time < lengths(sequence)};
  }
};

template <class T>
struct Step {
  static constexpr const char* header = "reel/ops/rnn/step.kernel.h";
  using M = Math<T>;
  Cell cell;
  Clip clip;
  StepShape shape;

  /// `gates` holds the transformed input. If `old_h` or `extra` is there to be filled, it receives the activations.
  void operator()(int64_t item, Argument step, const View<const int64_t>& lengths, const View<T>& gates,
                  const View<const T>& recurrent, const View<const T>& bias_ih, const View<const T>& bias_hh,
                  const View<T>& h, const View<M>& c, const View<T>& output, const View<T>& old_h,
                  const View<M>& extra) const {
    const auto [j, b, d, t, active] = shape.locate(item, step.integer(), lengths);
    if (old_h) old_h(d, t, b, j) = h(d, b, j);
    if (!active) {
      if (output) output(d, t, b, j) = convert<T>(M{0});
      return;
    }

    M x[max_gates] = {};
    M r[max_gates] = {};
    REEL_UNROLL
    for (int g = 0; g < max_gates; ++g) {
      if (g >= gate_count(cell)) break;
      const int64_t column = g * shape.width + j;
      if (gates) x[g] = gates(d, t, b, column);
      if (bias_ih) x[g] += bias_ih(d, column);
      r[g] = recurrent(d, b, column);
      if (bias_hh) r[g] += bias_hh(d, column);
    }
    M new_h = h(d, b, j);
    M new_c = c ? c(d, b, j) : 0;
    const Activations<M> activations = advance(cell, clip, x, r, new_h, new_c);

    h(d, b, j) = convert<T>(new_h);
    if (c) c(d, b, j) = new_c;
    if (output) output(d, t, b, j) = convert<T>(new_h);
    if (extra) extra(d, t, b, j) = activations.extra;
    if (!gates || !(old_h || extra)) return;
    REEL_UNROLL
    for (int g = 0; g < max_gates; ++g) {
      if (g < gate_count(cell)) gates(d, t, b, g * shape.width + j) = convert<T>(activations.gate[g]);
    }
  }
};

template <class T>
struct StepBackward {
  static constexpr const char* header = "reel/ops/rnn/step.kernel.h";
  using M = Math<T>;
  Cell cell;
  Clip clip;
  StepShape shape;

  /// `d_recurrent` is this step's part of `d_hidden_gates`, or of `d_gates` if the two would be equal.
  void operator()(int64_t item, Argument step, const View<const int64_t>& lengths, const View<const T>& gates,
                  const View<const T>& old_h, const View<const M>& extra, const View<const T>& d_output,
                  const View<T>& dh, const View<M>& dc, const View<T>& d_gates, const View<T>& d_hidden_gates,
                  const View<T>& d_recurrent) const {
    const auto [j, b, d, t, active] = shape.locate(item, step.integer(), lengths);
    GateGradients<M> gradients{};
    if (active) {
      Activations<M> activations{};
      REEL_UNROLL
      for (int g = 0; g < max_gates; ++g) {
        if (gates && g < gate_count(cell)) activations.gate[g] = gates(d, t, b, g * shape.width + j);
      }
      if (extra) activations.extra = extra(d, t, b, j);
      M old_dh = dh(d, b, j);
      if (d_output) old_dh += d_output(d, t, b, j);
      M old_dc = dc ? dc(d, b, j) : 0;
      gradients =
          backpropagate(cell, clip, activations, cell == Cell::gru ? convert<M>(old_h(d, t, b, j)) : 0, old_dh, old_dc);
      dh(d, b, j) = convert<T>(old_dh);
      if (dc) dc(d, b, j) = old_dc;
    }

    REEL_UNROLL
    for (int g = 0; g < max_gates; ++g) {
      if (g >= gate_count(cell)) break;
      const int64_t column = g * shape.width + j;
      d_gates(d, t, b, column) = convert<T>(gradients.x[g]);
      if (d_hidden_gates) d_hidden_gates(d, t, b, column) = convert<T>(gradients.r[g]);
      d_recurrent(d, b, column) = convert<T>(gradients.r[g]);
    }
  }
};

}  // namespace reel::detail::rnn
