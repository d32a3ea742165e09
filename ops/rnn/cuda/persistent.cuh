#pragma once

#include "reel/ops/rnn/cuda/persistent_product.cuh"
#include "reel/ops/rnn/step.kernel.h"

// The persistent kernel: a whole recurrence in one launch, with the operands of Step and StepBackward. The state stays
// in registers. Each step loads what it needs before its group's barrier, and stores only after it has published its
// state, so the barrier hides the latency of both.
namespace reel::detail::rnn {

/// The length of each of this thread's sequences; 0 for one that does not exist.
template <class Product>
void load_lengths(const Product& product, const View<const int64_t>& lengths, int steps, int (&own)[Product::shares]) {
  REEL_UNROLL
  for (int s = 0; s < Product::shares; ++s) {
    own[s] = !product.exists(s) ? 0 : (lengths ? static_cast<int>(lengths(product.sequence(s))) : steps);
  }
}

template <class Product, class T = typename Product::Element>
void persistent_forward(Clip clip, StepShape shape, Portion portion, const View<const int64_t>& lengths,
                        const View<const T>& weights, const View<T>& gates, const View<const T>& bias_ih,
                        const View<const T>& bias_hh, const View<T>& state_h, const View<float>& state_c,
                        const View<T>& output, const View<T>& old_h, const View<float>& extra) {
  constexpr int shares = Product::shares;
  constexpr int count = Product::gates;
  const int steps = shape.steps;
  const int hidden = shape.width;
  Product product(weights, hidden, shape.batch, portion);
  const int d = product.direction;
  const int j = product.unit;

  int length[shares];
  load_lengths(product, lengths, steps, length);
  float x_bias[count];
  float r_bias[count];
  REEL_UNROLL
  for (int g = 0; g < count; ++g) {
    x_bias[g] = bias_ih && j < hidden ? convert<float>(bias_ih(d, g * hidden + j)) : 0;
    r_bias[g] = bias_hh && j < hidden ? convert<float>(bias_hh(d, g * hidden + j)) : 0;
  }
  float h[shares][1];
  float c[shares];
  REEL_UNROLL
  for (int s = 0; s < shares; ++s) {
    h[s][0] = product.exists(s) ? convert<float>(state_h(d, product.sequence(s), j)) : 0;
    c[s] = product.exists(s) && state_c ? state_c(d, product.sequence(s), j) : 0;
  }
  product.publish(h);

  for (int step = 0; step < steps; ++step) {
    const int t = d == 0 ? step : steps - 1 - step;
    T input[shares][count] = {};
    REEL_UNROLL
    for (int i = 0; i < shares * count; ++i) {
      const int s = i / count;
      if (t < length[s]) input[s][i % count] = gates(d, t, product.sequence(s), i % count * hidden + j);
    }
    float recurrent[shares][count];
    product.multiply(recurrent);

    Activations<float> traces[shares];
    float entered[shares];
    REEL_UNROLL
    for (int s = 0; s < shares; ++s) {
      float x[max_gates];
      float r[max_gates];
      REEL_UNROLL
      for (int g = 0; g < count; ++g) {
        x[g] = input[s][g] + x_bias[g];
        r[g] = recurrent[s][g] + r_bias[g];
      }
      entered[s] = h[s][0];
      if (t < length[s]) traces[s] = advance(Product::cell, clip, x, r, h[s][0], c[s]);
    }
    product.publish(h);

    REEL_UNROLL
    for (int s = 0; s < shares; ++s) {
      const int b = product.sequence(s);
      if (product.exists(s)) output(d, t, b, j) = convert<T>(t < length[s] ? h[s][0] : 0.0F);
      if (product.exists(s) && old_h) old_h(d, t, b, j) = convert<T>(entered[s]);
      if (t >= length[s] || !old_h) continue;
      if (count > 1) extra(d, t, b, j) = traces[s].extra;
      REEL_UNROLL
      for (int g = 0; g < count; ++g) gates(d, t, b, g * hidden + j) = convert<T>(traces[s].gate[g]);
    }
  }

  REEL_UNROLL
  for (int s = 0; s < shares; ++s) {
    if (product.exists(s)) state_h(d, product.sequence(s), j) = convert<T>(h[s][0]);
    if (product.exists(s) && state_c) state_c(d, product.sequence(s), j) = c[s];
  }
}

template <class Product, class T = typename Product::Element>
void persistent_backward(Clip clip, StepShape shape, Portion portion, const View<const int64_t>& lengths,
                         const View<const T>& weights, const View<const T>& gates, const View<const T>& old_h,
                         const View<const float>& extra, const View<const T>& d_output, const View<T>& state_dh,
                         const View<float>& state_dc, const View<T>& d_gates, const View<T>& d_hidden_gates) {
  constexpr int shares = Product::shares;
  constexpr int count = Product::gates;
  constexpr bool is_gru = Product::cell == Cell::gru;
  const int steps = shape.steps;
  const int hidden = shape.width;
  Product product(weights, hidden, shape.batch, portion);
  const int d = product.direction;
  const int j = product.unit;

  int length[shares];
  load_lengths(product, lengths, steps, length);
  float dh[shares];
  float dc[shares];
  REEL_UNROLL
  for (int s = 0; s < shares; ++s) {
    dh[s] = product.exists(s) ? convert<float>(state_dh(d, product.sequence(s), j)) : 0;
    dc[s] = product.exists(s) && state_dc ? state_dc(d, product.sequence(s), j) : 0;
  }

  // The last iteration only collects what the first step passes on to the initial state.
  for (int step = steps - 1;; --step) {
    const int t = d == 0 ? step : steps - 1 - step;
    struct {
      T gate[count];
      T old_h;
      T d_output;
      float extra;
    } saved[shares] = {};
    REEL_UNROLL
    for (int s = 0; s < shares; ++s) {
      if (step < 0 || t >= length[s]) continue;
      const int b = product.sequence(s);
      REEL_UNROLL
      for (int g = 0; g < count; ++g) saved[s].gate[g] = gates(d, t, b, g * hidden + j);
      if (is_gru) saved[s].old_h = old_h(d, t, b, j);
      if (d_output) saved[s].d_output = d_output(d, t, b, j);
      if (count > 1) saved[s].extra = extra(d, t, b, j);
    }
    if (step < steps - 1) {
      float recurrent[shares][1];
      product.multiply(recurrent);
      REEL_UNROLL
      for (int s = 0; s < shares; ++s) dh[s] += recurrent[s][0];
    }
    if (step < 0) break;

    GateGradients<float> gradients[shares] = {};
    float d_recurrent[shares][count];
    REEL_UNROLL
    for (int s = 0; s < shares; ++s) {
      if (t < length[s]) {
        Activations<float> activations{{}, saved[s].extra};
        REEL_UNROLL
        for (int g = 0; g < count; ++g) activations.gate[g] = saved[s].gate[g];
        dh[s] += saved[s].d_output;
        gradients[s] = backpropagate<float>(Product::cell, clip, activations, saved[s].old_h, dh[s], dc[s]);
      }
      REEL_UNROLL
      for (int g = 0; g < count; ++g) d_recurrent[s][g] = gradients[s].r[g];
    }
    product.publish(d_recurrent);

    REEL_UNROLL
    for (int i = 0; i < shares * count; ++i) {
      const int s = i / count;
      const int g = i % count;
      if (!product.exists(s)) continue;
      d_gates(d, t, product.sequence(s), g * hidden + j) = convert<T>(gradients[s].x[g]);
      if (is_gru) d_hidden_gates(d, t, product.sequence(s), g * hidden + j) = convert<T>(gradients[s].r[g]);
    }
  }

  REEL_UNROLL
  for (int s = 0; s < shares; ++s) {
    if (product.exists(s)) state_dh(d, product.sequence(s), j) = convert<T>(dh[s]);
    if (product.exists(s) && state_dc) state_dc(d, product.sequence(s), j) = dc[s];
  }
}

template <class T, int Kind, bool IsBackward, int Slices, int Tiles, int Held>
__global__ void __launch_bounds__(256, 1)
    persistent(Clip clip, StepShape shape, Portion portion, const __grid_constant__ Views views) {
  using Product = PersistentProduct<T, Cell(Kind), IsBackward, Slices, Tiles, Held>;
  const auto& v = views.all;
  if constexpr (IsBackward) {
    persistent_backward<Product, T>(clip, shape, portion, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9]);
  } else {
    persistent_forward<Product, T>(clip, shape, portion, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9]);
  }
}

}  // namespace reel::detail::rnn
