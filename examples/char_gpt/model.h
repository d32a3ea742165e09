#pragma once

#include <reel/reel.h>

#include <cmath>

namespace char_gpt {

using namespace reel;

/// The defaults are those of nanoGPT's run on Shakespeare.
struct Config {
  int64_t layers = 6;
  int64_t heads = 6;
  int64_t width = 384;
  int64_t context = 256;
  double dropout = 0.2;
};

struct Block : nn::Module {
  Config config;
  nn::LayerNorm& attention_norm = child("attention_norm", nn::LayerNorm(config.width, {.bias = false}));
  nn::Linear& qkv = child("qkv", nn::Linear(config.width, 3 * config.width, {.bias = false}));
  nn::Linear& merge = child("merge", nn::Linear(config.width, config.width, {.bias = false}));
  nn::LayerNorm& mlp_norm = child("mlp_norm", nn::LayerNorm(config.width, {.bias = false}));
  nn::Linear& up = child("up", nn::Linear(config.width, 4 * config.width, {.bias = false}));
  nn::Linear& down = child("down", nn::Linear(4 * config.width, config.width, {.bias = false}));
  nn::Dropout& drop = child("drop", nn::Dropout({.p = config.dropout}));

  explicit Block(const Config& settings) : config(settings) {
    // What is added to the residual stream starts smaller, so that the sum over all layers does not grow with depth.
    const double residual_std = 0.02 / std::sqrt(2.0 * static_cast<double>(config.layers));
    for (const nn::Linear* layer : {&qkv, &up}) nn::init::normal_(layer->weight, {.std = 0.02});
    for (const nn::Linear* layer : {&merge, &down}) nn::init::normal_(layer->weight, {.std = residual_std});
  }

  [[nodiscard]] Tensor forward(Tensor x) const {
    const auto heads = qkv(attention_norm(x)).unflatten(2, {3 * config.heads, -1}).transpose(1, 2).chunk(3, 1);
    const Tensor attended = scaled_dot_product_attention(
        heads[0], heads[1], heads[2], {.dropout_p = is_training() ? config.dropout : 0, .is_causal = true});
    x = x + drop(merge(attended.transpose(1, 2).flatten(2)));
    return x + drop(down(gelu(up(mlp_norm(x)))));
  }
};

struct Gpt : nn::Module {
  Config config;
  nn::Embedding& characters;
  Tensor& positions = parameter("positions", 0.02 * randn({config.context, config.width}));
  nn::Dropout& drop = child("drop", nn::Dropout({.p = config.dropout}));
  nn::ModuleList<Block>& blocks = child("blocks", nn::ModuleList<Block>());
  nn::LayerNorm& norm = child("norm", nn::LayerNorm(config.width, {.bias = false}));

  Gpt(int64_t vocabulary_size, const Config& settings)
      : config(settings), characters(child("characters", nn::Embedding(vocabulary_size, settings.width))) {
    nn::init::normal_(characters.weight, {.std = 0.02});
    for (int64_t i = 0; i < config.layers; ++i) blocks.append(Block(config));
  }

  /// [batch, context] -> the logits of each next character. The output layer shares the embedding's weights.
  [[nodiscard]] Tensor forward(const Tensor& text) const {
    Tensor x = drop(characters(text) + positions);
    for (const Block& block : blocks) x = block.forward(x);
    return linear(norm(x), characters.weight);
  }
};

}  // namespace char_gpt
