#include "reel/ops/attention/attention.h"

#include "parity/parity.h"
#include "reel/nn/transformer.h"

namespace reel::parity {
namespace {

TensorList attention(Args& a) {
  return {scaled_dot_product_attention(a.tensor("query"), a.tensor("key"), a.tensor("value"),
                                       {.attn_mask = a.tensor("attn_mask"),
                                        .dropout_p = a.real("dropout_p", 0),
                                        .is_causal = a.flag("is_causal"),
                                        .scale = a.has("scale") ? std::optional(a.real("scale")) : std::nullopt,
                                        .enable_gqa = a.flag("enable_gqa")})};
}

Instance multihead_attention(Args& init) {
  const int64_t width = init.integer("embed_dim");
  const auto layer = std::make_shared<nn::MultiheadAttention>(
      width, init.integer("num_heads"),
      nn::MultiheadAttentionOptions{init.real("dropout", 0), init.flag("bias", true), init.flag("add_bias_kv"),
                                    init.flag("add_zero_attn"), init.integer("kdim", width),
                                    init.integer("vdim", width), init.flag("batch_first")});
  return {layer, [layer](Args& a) -> TensorList {
            return {layer
                        ->forward(a.tensor("query"), a.tensor("key"), a.tensor("value"),
                                  {a.tensor("key_padding_mask"), a.flag("need_weights", true), a.tensor("attn_mask"),
                                   a.flag("average_attn_weights", true), a.flag("is_causal")})
                        .output};
          }};
}

template <class Layer>
std::shared_ptr<Layer> transformer_layer(Args& init) {
  return std::make_shared<Layer>(
      init.integer("d_model"), init.integer("nhead"),
      nn::TransformerLayerOptions{init.integer("dim_feedforward", 2048), init.real("dropout", 0.1),
                                  init.text("activation", "relu"), init.real("layer_norm_eps", 1e-5),
                                  init.flag("batch_first"), init.flag("norm_first"), init.flag("bias", true)});
}

Instance encoder_layer(Args& init) {
  const auto layer = transformer_layer<nn::TransformerEncoderLayer>(init);
  return {layer, [layer](Args& a) -> TensorList {
            return {layer->forward(a.tensor("src"),
                                   {a.tensor("src_mask"), a.tensor("src_key_padding_mask"), a.flag("is_causal")})};
          }};
}

Instance decoder_layer(Args& init) {
  const auto layer = transformer_layer<nn::TransformerDecoderLayer>(init);
  return {layer, [layer](Args& a) -> TensorList {
            return {layer->forward(
                a.tensor("tgt"), a.tensor("memory"),
                {a.tensor("tgt_mask"), a.tensor("memory_mask"), a.tensor("tgt_key_padding_mask"),
                 a.tensor("memory_key_padding_mask"), a.flag("tgt_is_causal"), a.flag("memory_is_causal")})};
          }};
}

const Functions functions{{"scaled_dot_product_attention", attention}};
const Modules modules{{"MultiheadAttention", multihead_attention},
                      {"TransformerEncoderLayer", encoder_layer},
                      {"TransformerDecoderLayer", decoder_layer}};

}  // namespace
}  // namespace reel::parity
