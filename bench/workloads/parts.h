#pragma once

#include <reel/reel.h>

#include "workloads.h"

// What several workloads share.
namespace reel::bench {

/// Linear layers with an activation between them, and none after the last.
template <class Activation>
nn::Sequential perceptron(const std::vector<int64_t>& widths) {
  nn::Sequential layers{nn::Linear(widths[0], widths[1])};
  for (size_t i = 2; i < widths.size(); ++i) {
    layers.append(Activation());
    layers.append(nn::Linear(widths[i - 1], widths[i]));
  }
  return layers;
}

/// Padded so that only the stride changes the size.
inline nn::Conv2d conv(int64_t in, int64_t out, int64_t size, int64_t stride = 1, int64_t groups = 1) {
  return nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .groups = groups, .bias = false});
}

inline nn::Conv2d conv_with_bias(int64_t in, int64_t out, int64_t size, int64_t stride = 1) {
  return nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2});
}

inline Tensor split_heads(const Tensor& x, int64_t heads) { return x.unflatten(2, {heads, -1}).transpose(1, 2); }

inline Tensor merge_heads(const Tensor& x) { return x.transpose(1, 2).flatten(2); }

struct SelfAttention : nn::Callable<SelfAttention> {
  int64_t heads;
  double dropout;
  nn::Linear& qkv;
  nn::Linear& out;

  SelfAttention(int64_t width, int64_t head_count, double dropout_p = 0)
      : heads(head_count),
        dropout(dropout_p),
        qkv(child("qkv", nn::Linear(width, 3 * width))),
        out(child("out", nn::Linear(width, width))) {}

  Tensor forward(const Tensor& x, const Tensor& mask = {}) {
    std::vector<Tensor> parts = qkv(x).chunk(3, 2);
    for (Tensor& part : parts) part = split_heads(part, heads);
    return out(merge_heads(
        scaled_dot_product_attention(parts[0], parts[1], parts[2], {.attn_mask = mask, .dropout_p = dropout})));
  }
};

/// Trains `model` to predict random tokens.
template <class Model>
Workload next_token(const std::shared_ptr<Model>& model, const Shape& shape, int64_t vocabulary, Rule optimizer,
                    bool autocast) {
  return {.model = model,
          .draw_batch = [=] { return Batch{randint(0, vocabulary, shape), randint(0, vocabulary, shape)}; },
          .loss = [model](const Batch& b) { return cross_entropy(model->forward(b[0]).flatten(0, 1), b[1].flatten()); },
          .optimizer = optimizer,
          .autocast = autocast};
}

}  // namespace reel::bench
