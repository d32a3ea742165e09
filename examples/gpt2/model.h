#pragma once

#include <reel/reel.h>

#include "gpt2/published.h"

// GPT-2 for inference. Members are registered under the names of the published weights.
namespace gpt2 {

using namespace reel;

/// A linear layer whose weight is stored as [in, out].
struct Projection : nn::Callable<Projection> {
  Tensor& weight;
  Tensor& bias;

  Projection(int64_t in, int64_t out)
      : weight(empty_parameter("weight", {in, out})), bias(empty_parameter("bias", {out})) {}

  [[nodiscard]] Tensor forward(const Tensor& x) const { return addmm(bias, x, weight); }
};

/// Where the tokens of one call stand in the text. Both are on the device, so every step launches the same kernels.
struct Place {
  Tensor positions;  ///< [tokens]
  Tensor length;     ///< of the text with them
};

struct Attention : nn::Module {
  int64_t heads;
  Projection& qkv;
  Projection& merge;
  Tensor& cache;  ///< the keys and the values: [2, heads, capacity, head size]

  Attention(const Config& config, int64_t capacity)
      : heads(config.heads),
        qkv(child("c_attn", Projection(config.width, 3 * config.width))),
        merge(child("c_proj", Projection(config.width, config.width))),
        cache(buffer("cache", zeros({2, heads, capacity, config.width / heads}), {.persistent = false})) {}

  Tensor forward(const Tensor& x, const Place& place) {
    const Tensor parts = qkv(x).unflatten(1, {3, heads, -1}).permute({1, 2, 0, 3});
    cache.index_copy_(2, place.positions, parts.narrow(0, 1, 2));
    const Tensor attended =
        scaled_dot_product_attention(parts.narrow(0, 0, 1), cache.narrow(0, 0, 1), cache.narrow(0, 1, 1),
                                     {.is_causal = true, .key_lengths = place.length, .align_last = true});
    return merge(attended[0].transpose(0, 1).flatten(1));
  }
};

struct Block : nn::Module {
  nn::LayerNorm& attention_norm;
  Attention& attention;
  nn::LayerNorm& mlp_norm;
  nn::Sequential& mlp;

  Block(const Config& config, int64_t capacity)
      : attention_norm(child("ln_1", nn::LayerNorm(config.width, {.eps = config.norm_eps}))),
        attention(child("attn", Attention(config, capacity))),
        mlp_norm(child("ln_2", nn::LayerNorm(config.width, {.eps = config.norm_eps}))),
        mlp(child("mlp", nn::Sequential())) {
    mlp.append("c_fc", Projection(config.width, 4 * config.width));
    mlp.append("act", nn::GELU({.approximate = "tanh"}));
    mlp.append("c_proj", Projection(4 * config.width, config.width));
  }

  Tensor forward(Tensor x, const Place& place) {
    x = x + attention.forward(attention_norm(x), place);
    return x + mlp(mlp_norm(x));
  }
};

struct Model : nn::Module {
  nn::Embedding& token_table;
  nn::Embedding& position_table;
  nn::ModuleList<Block>& blocks;
  nn::LayerNorm& norm;

  /// With room for a text of `capacity` tokens.
  Model(const Config& config, int64_t capacity)
      : token_table(child("wte", nn::Embedding(config.vocabulary_size, config.width))),
        position_table(child("wpe", nn::Embedding(config.context, config.width))),
        blocks(child("h", nn::ModuleList<Block>())),
        norm(child("ln_f", nn::LayerNorm(config.width, {.eps = config.norm_eps}))) {
    for (int64_t i = 0; i < config.layers; ++i) blocks.append(Block(config, capacity));
  }

  /// Adds `tokens` to the text at `positions`, and returns the logits [1, vocabulary] of the token after them.
  Tensor forward(const Tensor& tokens, const Tensor& positions) {
    const Place place{positions, positions[-1] + 1};
    Tensor x = token_table(tokens) + position_table(positions);
    for (Block& block : blocks) x = block.forward(x, place);
    return linear(norm(x.slice(0, -1)), token_table.weight);
  }
};

}  // namespace gpt2
