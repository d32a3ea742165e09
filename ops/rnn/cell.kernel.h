#pragma once

#include "reel/backend/portable/math.kernel.h"

// One hidden unit over one step, forward and backward. All of reel's recurrent kernels are built on this.
namespace reel::detail::rnn {

/// `identity` passes its recurrent input on. It is how an LSTM's projected state is masked and stored.
enum class Cell : int64_t { relu, tanh, lstm, gru, identity };

inline constexpr int max_gates = 4;
constexpr int gate_count(Cell cell) { return cell == Cell::lstm ? 4 : (cell == Cell::gru ? 3 : 1); }

/// The range to which an LSTM's cell state is clamped.
struct Clip {
  double min;
  double max;
};

inline double logistic(double x) { return math::sigmoid(x); }
inline float logistic(float x) {
#ifdef __CUDACC_RTC__
  return __fdividef(1, 1 + __expf(-x));
#else
  return math::sigmoid(x);
#endif
}

inline double squash(double x) { return math::tanh(x); }
/// tanh through one exponential, which is several times cheaper. Near 0 that form cancels, so a series takes over.
inline float squash(float x) {
  const float square = x * x;
  const float series = x + x * square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
  return square < 0.04F ? series : 2 * logistic(2 * x) - 1;
}

/// What a step leaves for its backward pass.
template <class M>
struct Activations {
  M gate[max_gates];  ///< after their activations
  M extra;            ///< an LSTM's old cell state, or the recurrent input of a GRU's new gate
};

/// Advances `h` and `c` by one step. `x` and `r` are the gates' inputs from the sequence and from the old state.
template <class M>
Activations<M> advance(Cell cell, Clip clip, const M* x, const M* r, M& h, M& c) {
  if (cell == Cell::lstm) {
    const Activations<M> activations{
        {logistic(x[0] + r[0]), logistic(x[1] + r[1]), squash(x[2] + r[2]), logistic(x[3] + r[3])}, c};
    c = activations.gate[1] * c + activations.gate[0] * activations.gate[2];
    c = math::minimum(math::maximum(c, static_cast<M>(clip.min)), static_cast<M>(clip.max));
    h = activations.gate[3] * squash(c);
    return activations;
  }
  if (cell == Cell::gru) {
    const M reset = logistic(x[0] + r[0]);
    const M update = logistic(x[1] + r[1]);
    const M candidate = squash(x[2] + reset * r[2]);
    h = candidate + update * (h - candidate);
    return {{reset, update, candidate, 0}, r[2]};
  }
  const M sum = x[0] + r[0];
  h = cell == Cell::tanh ? squash(sum) : (cell == Cell::relu ? math::relu(sum) : sum);
  return {{h, 0, 0, 0}, 0};
}

/// The gradients of advance()'s `x` and `r`. They differ only in a GRU's new gate.
template <class M>
struct GateGradients {
  M x[max_gates];
  M r[max_gates];
};

/// Backpropagates `dh` and `dc` through one step. `dh` still lacks what reaches the old state through `r`.
template <class M>
GateGradients<M> backpropagate(Cell cell, Clip clip, const Activations<M>& activations, M old_h, M& dh, M& dc) {
  if (cell == Cell::lstm) {
    const auto [in, forget, candidate, out] = activations.gate;
    const M unclipped = forget * activations.extra + in * candidate;
    const M c = math::minimum(math::maximum(unclipped, static_cast<M>(clip.min)), static_cast<M>(clip.max));
    const M squashed = squash(c);
    const M total = c < unclipped || c > unclipped ? 0 : dc + dh * out * (1 - squashed * squashed);
    const M d_in = total * candidate * in * (1 - in);
    const M d_forget = total * activations.extra * forget * (1 - forget);
    const M d_candidate = total * in * (1 - candidate * candidate);
    const M d_out = dh * squashed * out * (1 - out);
    dh = 0;
    dc = total * forget;
    return {{d_in, d_forget, d_candidate, d_out}, {d_in, d_forget, d_candidate, d_out}};
  }
  if (cell == Cell::gru) {
    const M reset = activations.gate[0];
    const M update = activations.gate[1];
    const M candidate = activations.gate[2];
    const M d_candidate = dh * (1 - update) * (1 - candidate * candidate);
    const M d_reset = d_candidate * activations.extra * reset * (1 - reset);
    const M d_update = dh * (old_h - candidate) * update * (1 - update);
    dh *= update;
    return {{d_reset, d_update, d_candidate, 0}, {d_reset, d_update, d_candidate * reset, 0}};
  }
  const M h = activations.gate[0];
  const M d_sum = cell == Cell::tanh ? dh * (1 - h * h) : (cell == Cell::relu && h <= 0 ? 0 : dh);
  dh = 0;
  return {{d_sum, 0, 0, 0}, {d_sum, 0, 0, 0}};
}

}  // namespace reel::detail::rnn
