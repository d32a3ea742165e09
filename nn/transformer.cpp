#include "reel/nn/transformer.h"

#include <limits>

#include "reel/nn/init.h"
#include "reel/ops/activation/activation.h"
#include "reel/ops/creation/creation.h"
#include "reel/tensor/checks.h"

namespace reel::nn {
namespace {

bool uses_gelu(const TransformerLayerOptions& options) {
  return detail::choose("Transformer", "activation", options.activation, {"relu", "gelu"}) == 1;
}

const TransformerLayerOptions& checked(const TransformerLayerOptions& options) {
  uses_gelu(options);
  return options;
}

MultiheadAttention attention_for(int64_t d_model, int64_t nhead, const TransformerLayerOptions& options) {
  return {d_model, nhead, {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first}};
}

LayerNorm norm_for(int64_t d_model, const TransformerLayerOptions& options) {
  return LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias});
}

Dropout dropout_for(const TransformerLayerOptions& options) { return Dropout({.p = options.dropout}); }

Tensor attend(const MultiheadAttention& attention, const Tensor& query, const Tensor& source, const Tensor& mask,
              const Tensor& padding, bool is_causal) {
  return attention(query, source, source,
                   {.key_padding_mask = padding, .need_weights = false, .attn_mask = mask, .is_causal = is_causal})
      .output;
}

/// x plus what `block` makes of it, with the norm before the block or after the sum.
template <class Block>
Tensor residual(const Tensor& x, bool norm_first, const LayerNorm& norm, const Dropout& dropout, const Block& block) {
  return norm_first ? x.add(dropout(block(norm(x)))) : norm(x.add(dropout(block(x))));
}

template <class Layer>
Tensor feed_forward(const Layer& layer, const Tensor& x) {
  const Tensor hidden = layer.linear1(x);
  return layer.linear2(layer.dropout(uses_gelu(layer.options) ? gelu(hidden) : hidden.relu()));
}

template <class Layer>
ModuleList<Layer> copies_of(const Layer& layer, int64_t count) {
  if (count < 0) detail::fail("Transformer", "num_layers is {}, but must not be negative", count);
  const DefaultDevice device(layer.linear1.weight.device());
  const DefaultDType dtype(layer.linear1.weight.dtype());
  const bool has_values = !init::is_skipped();
  ModuleList<Layer> copies;
  for (int64_t i = 0; i < count; ++i) {
    const SkipInit uninitialised;
    Layer& copy = copies.append(Layer(layer.self_attn.embed_dim, layer.self_attn.num_heads, layer.options));
    if (has_values) copy.load_state_dict(layer.state_dict());
  }
  return copies;
}

template <class Stack, class Layer>
Stack stack_for(const TransformerOptions& options, int64_t num_layers) {
  const TransformerLayerOptions settings{
      options.dim_feedforward, options.dropout,    options.activation, options.layer_norm_eps,
      options.batch_first,     options.norm_first, options.bias};
  return {Layer(options.d_model, options.nhead, settings), num_layers, norm_for(options.d_model, settings)};
}

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(int64_t d_model, int64_t nhead,
                                                 const TransformerLayerOptions& settings)
    : options(checked(settings)),
      self_attn(child("self_attn", attention_for(d_model, nhead, settings))),
      linear1(child("linear1", Linear(d_model, settings.dim_feedforward, {.bias = settings.bias}))),
      dropout(child("dropout", dropout_for(settings))),
      linear2(child("linear2", Linear(settings.dim_feedforward, d_model, {.bias = settings.bias}))),
      norm1(child("norm1", norm_for(d_model, settings))),
      norm2(child("norm2", norm_for(d_model, settings))),
      dropout1(child("dropout1", dropout_for(settings))),
      dropout2(child("dropout2", dropout_for(settings))) {}

Tensor TransformerEncoderLayer::forward(const Tensor& src, const TransformerEncoderLayerCallOptions& call) const {
  const Tensor attended = residual(src, options.norm_first, norm1, dropout1, [&](const Tensor& x) {
    return attend(self_attn, x, x, call.src_mask, call.src_key_padding_mask, call.is_causal);
  });
  return residual(attended, options.norm_first, norm2, dropout2,
                  [this](const Tensor& x) { return feed_forward(*this, x); });
}

TransformerDecoderLayer::TransformerDecoderLayer(int64_t d_model, int64_t nhead,
                                                 const TransformerLayerOptions& settings)
    : options(checked(settings)),
      self_attn(child("self_attn", attention_for(d_model, nhead, settings))),
      multihead_attn(child("multihead_attn", attention_for(d_model, nhead, settings))),
      linear1(child("linear1", Linear(d_model, settings.dim_feedforward, {.bias = settings.bias}))),
      dropout(child("dropout", dropout_for(settings))),
      linear2(child("linear2", Linear(settings.dim_feedforward, d_model, {.bias = settings.bias}))),
      norm1(child("norm1", norm_for(d_model, settings))),
      norm2(child("norm2", norm_for(d_model, settings))),
      norm3(child("norm3", norm_for(d_model, settings))),
      dropout1(child("dropout1", dropout_for(settings))),
      dropout2(child("dropout2", dropout_for(settings))),
      dropout3(child("dropout3", dropout_for(settings))) {}

Tensor TransformerDecoderLayer::forward(const Tensor& tgt, const Tensor& memory,
                                        const TransformerDecoderCallOptions& call) const {
  const Tensor attended = residual(tgt, options.norm_first, norm1, dropout1, [&](const Tensor& x) {
    return attend(self_attn, x, x, call.tgt_mask, call.tgt_key_padding_mask, call.tgt_is_causal);
  });
  const Tensor informed = residual(attended, options.norm_first, norm2, dropout2, [&](const Tensor& x) {
    return attend(multihead_attn, x, memory, call.memory_mask, call.memory_key_padding_mask, call.memory_is_causal);
  });
  return residual(informed, options.norm_first, norm3, dropout3,
                  [this](const Tensor& x) { return feed_forward(*this, x); });
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& layer, int64_t num_layers)
    : layers(child("layers", copies_of(layer, num_layers))) {}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& layer, int64_t num_layers, LayerNorm&& last_norm)
    : TransformerEncoder(layer, num_layers) {
  norm = &child("norm", std::move(last_norm));
}

Tensor TransformerEncoder::forward(const Tensor& src, const TransformerEncoderCallOptions& call) const {
  Tensor x = src;
  for (const TransformerEncoderLayer& layer : layers)
    x = layer(x, {call.mask, call.src_key_padding_mask, call.is_causal});
  return norm != nullptr ? (*norm)(x) : x;
}

TransformerDecoder::TransformerDecoder(const TransformerDecoderLayer& layer, int64_t num_layers)
    : layers(child("layers", copies_of(layer, num_layers))) {}

TransformerDecoder::TransformerDecoder(const TransformerDecoderLayer& layer, int64_t num_layers, LayerNorm&& last_norm)
    : TransformerDecoder(layer, num_layers) {
  norm = &child("norm", std::move(last_norm));
}

Tensor TransformerDecoder::forward(const Tensor& tgt, const Tensor& memory,
                                   const TransformerDecoderCallOptions& call) const {
  Tensor x = tgt;
  for (const TransformerDecoderLayer& layer : layers) x = layer(x, memory, call);
  return norm != nullptr ? (*norm)(x) : x;
}

Transformer::Transformer(const TransformerOptions& options)
    : encoder(child("encoder",
                    stack_for<TransformerEncoder, TransformerEncoderLayer>(options, options.num_encoder_layers))),
      decoder(child("decoder",
                    stack_for<TransformerDecoder, TransformerDecoderLayer>(options, options.num_decoder_layers))) {
  for (const Tensor& weight : parameters()) {
    if (weight.dim() > 1) init::xavier_uniform_(weight);
  }
}

Tensor Transformer::forward(const Tensor& src, const Tensor& tgt, const TransformerCallOptions& call) const {
  const Tensor memory = encoder(src, {call.src_mask, call.src_key_padding_mask, call.src_is_causal});
  return decoder(tgt, memory,
                 {call.tgt_mask, call.memory_mask, call.tgt_key_padding_mask, call.memory_key_padding_mask,
                  call.tgt_is_causal, call.memory_is_causal});
}

Tensor Transformer::generate_square_subsequent_mask(int64_t size, const TensorOptions& options) {
  return full({size, size}, -std::numeric_limits<double>::infinity(), options).triu({.diagonal = 1});
}

}  // namespace reel::nn
