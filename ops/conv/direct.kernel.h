#pragma once

#include "reel/ops/window/lanes.kernel.h"

// Convolution by its definition, one element of the result at a time: the fallback on both devices.
namespace reel::detail {

/// Each pass computes one of the three tensors from the other two. Its number is that tensor's place as an operand.
enum class ConvPass : uint8_t { backward_data, backward_filter, forward };

struct ConvGeometry {
  int64_t stride[3];
  int64_t padding[3];
  int64_t dilation[3];
  int64_t groups;
};

/// [batch or filters, channels, depth, height, width]
struct ConvArray {
  int64_t size[5];
  int64_t stride[5];

  [[nodiscard]] int64_t offset(const int64_t (&at)[5]) const {
    return at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] + at[3] * stride[3] + at[4] * stride[4];
  }

  /// The coordinates of element number `flat`.
  void locate(int64_t flat, int64_t (&at)[5]) const {
    for (int d = 4; d >= 0; --d) {
      at[d] = flat % size[d];
      flat /= size[d];
    }
  }

  [[nodiscard]] int64_t volume() const { return size[2] * size[3] * size[4]; }
  [[nodiscard]] int64_t numel() const { return size[0] * size[1] * volume(); }

  /// Moves to the next spatial position, and from the last back to the first.
  void advance(int64_t (&at)[5]) const {
    for (int d = 4; d >= 2 && ++at[d] == size[d]; --d) at[d] = 0;
  }
};

struct ConvProblem : ConvGeometry {
  ConvArray input;
  ConvArray weight;
  ConvArray output;

  [[nodiscard]] const ConvArray& result(ConvPass pass) const {
    return pass == ConvPass::forward ? output : (pass == ConvPass::backward_data ? input : weight);
  }

  /// Sets the position `x` at which tap `w` meets output `y`. False if that is padding.
  bool find_input(int64_t (&x)[5], const int64_t (&w)[5], const int64_t (&y)[5]) const {
    for (int d = 2; d < 5; ++d) {
      x[d] = y[d] * stride[d - 2] - padding[d - 2] + w[d] * dilation[d - 2];
      if (x[d] < 0 || x[d] >= input.size[d]) return false;
    }
    return true;
  }

  /// Sets the position `y` that tap `w` feeds from input `x`. False if there is none.
  bool find_output(const int64_t (&x)[5], const int64_t (&w)[5], int64_t (&y)[5]) const {
    for (int d = 2; d < 5; ++d) {
      const int64_t start = x[d] + padding[d - 2] - w[d] * dilation[d - 2];
      y[d] = start / stride[d - 2];
      if (start < 0 || y[d] * stride[d - 2] != start || y[d] >= output.size[d]) return false;
    }
    return true;
  }
};

template <class T>
struct DirectConvolution {
  T* input;
  T* weight;
  T* output;
  const T* bias;

  /// Writes element number `item` of the pass's result.
  void compute(ConvPass pass, const ConvProblem& problem, int64_t item) const {
    if (pass == ConvPass::forward) {
      forward(problem, item);
    } else if (pass == ConvPass::backward_data) {
      backward_data(problem, item);
    } else {
      backward_filter(problem, item);
    }
  }

 private:
  static Math<T> dot(const T* a, int64_t a_stride, const T* b, int64_t b_stride, int64_t count) {
    Math<T> sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += convert<Math<T>>(a[i * a_stride]) * convert<Math<T>>(b[i * b_stride]);
    return sum;
  }

  [[nodiscard]] Math<T> bias_of(int64_t channel) const { return bias != nullptr ? convert<Math<T>>(bias[channel]) : 0; }

  void forward(const ConvProblem& p, int64_t item) const {
    int64_t y[5];
    p.output.locate(item, y);
    int64_t w[5] = {y[1]};
    int64_t x[5] = {y[0], y[1] / (p.weight.size[0] / p.groups) * p.weight.size[1]};
    Math<T> sum = 0;
    for (int64_t tap = 0; tap < p.weight.volume(); ++tap, p.weight.advance(w)) {
      if (!p.find_input(x, w, y)) continue;
      sum += dot(input + p.input.offset(x), p.input.stride[1], weight + p.weight.offset(w), p.weight.stride[1],
                 p.weight.size[1]);
    }
    output[p.output.offset(y)] = convert<T>(sum + bias_of(y[1]));
  }

  void backward_data(const ConvProblem& p, int64_t item) const {
    int64_t x[5];
    p.input.locate(item, x);
    const int64_t filters = p.weight.size[0] / p.groups;
    int64_t w[5] = {x[1] / p.weight.size[1] * filters, x[1] % p.weight.size[1]};
    int64_t y[5] = {x[0], w[0]};
    Math<T> sum = 0;
    for (int64_t tap = 0; tap < p.weight.volume(); ++tap, p.weight.advance(w)) {
      if (!p.find_output(x, w, y)) continue;
      sum += dot(output + p.output.offset(y), p.output.stride[1], weight + p.weight.offset(w), p.weight.stride[0],
                 filters);
    }
    input[p.input.offset(x)] = convert<T>(sum + bias_of(x[1]));
  }

  void backward_filter(const ConvProblem& p, int64_t item) const {
    int64_t w[5];
    p.weight.locate(item, w);
    int64_t y[5] = {0, w[0]};
    int64_t x[5] = {0, w[0] / (p.weight.size[0] / p.groups) * p.weight.size[1] + w[1]};
    Math<T> sum = 0;
    for (int64_t position = 0; position < p.output.volume(); ++position, p.output.advance(y)) {
      if (!p.find_input(x, w, y)) continue;
      sum += dot(input + p.input.offset(x), p.input.stride[0], output + p.output.offset(y), p.output.stride[0],
                 p.input.size[0]);
    }
    weight[p.weight.offset(w)] = convert<T>(sum);
  }
};

/// Adds each channel's bias to group number `item` of N neighbours in the array [batch, channels, inner].
template <class T, int N, bool channels_last, class Int>
void add_bias(Int item, Extent inner, Extent channels, T* data, const T* bias) {
  Int flat = item * N;
  if constexpr (!channels_last) inner.peel(flat);
  const Int channel = channels.peel(flat);
  const auto values = Neighbours<T, N>::load(data + item * N);
  const auto biases = Neighbours < T, channels_last ? N : 1 > ::load(bias + channel);
  Math<T> sums[N];
  REEL_UNROLL
  for (int i = 0; i < N; ++i) {
    sums[i] = convert<Math<T>>(values.at[i]) + convert<Math<T>>(biases.at[channels_last ? i : 0]);
  }
  store_rounded(data + item * N, sums);
}

}  // namespace reel::detail
