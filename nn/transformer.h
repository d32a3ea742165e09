#pragma once

#include <string>

#include "reel/nn/attention.h"
#include "reel/nn/containers.h"
#include "reel/nn/dropout.h"
#include "reel/nn/norm.h"

// The Transformer (Vaswani et al., 2017). Inputs and masks are as for MultiheadAttention.
namespace reel::nn {

struct TransformerLayerOptions {
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::string activation = "relu";  ///< or "gelu"
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;  ///< normalises the input of each block, instead of the sum after it
  bool bias = true;
};

struct TransformerEncoderLayerCallOptions {
  Tensor src_mask{};
  Tensor src_key_padding_mask{};
  bool is_causal = false;
};

/// Self-attention, then a feed-forward network.
class TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(int64_t d_model, int64_t nhead, const TransformerLayerOptions& settings = {});

  [[nodiscard]] Tensor forward(const Tensor& src, const TransformerEncoderLayerCallOptions& call = {}) const;
  [[nodiscard]] Tensor operator()(const Tensor& src, const TransformerEncoderLayerCallOptions& call = {}) const {
    return detail::call_module(*this, src, call);
  }

  TransformerLayerOptions options;
  MultiheadAttention& self_attn;
  Linear& linear1;
  Dropout& dropout;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  Dropout& dropout1;
  Dropout& dropout2;
};

struct TransformerDecoderCallOptions {
  Tensor tgt_mask{};
  Tensor memory_mask{};
  Tensor tgt_key_padding_mask{};
  Tensor memory_key_padding_mask{};
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

/// Self-attention, attention to an encoder's output, then a feed-forward network.
class TransformerDecoderLayer : public Module {
 public:
  TransformerDecoderLayer(int64_t d_model, int64_t nhead, const TransformerLayerOptions& settings = {});

  [[nodiscard]] Tensor forward(const Tensor& tgt, const Tensor& memory,
                               const TransformerDecoderCallOptions& call = {}) const;
  [[nodiscard]] Tensor operator()(const Tensor& tgt, const Tensor& memory,
                                  const TransformerDecoderCallOptions& call = {}) const {
    return detail::call_module(*this, tgt, memory, call);
  }

  TransformerLayerOptions options;
  MultiheadAttention& self_attn;
  MultiheadAttention& multihead_attn;
  Linear& linear1;
  Dropout& dropout;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  LayerNorm& norm3;
  Dropout& dropout1;
  Dropout& dropout2;
  Dropout& dropout3;
};

struct TransformerEncoderCallOptions {
  Tensor mask{};
  Tensor src_key_padding_mask{};
  bool is_causal = false;
};

/// A stack of copies of `layer`, which start with its weights, and optionally a norm after them.
class TransformerEncoder : public Module {
 public:
  TransformerEncoder(const TransformerEncoderLayer& layer, int64_t num_layers);
  TransformerEncoder(const TransformerEncoderLayer& layer, int64_t num_layers, LayerNorm&& last_norm);

  [[nodiscard]] Tensor forward(const Tensor& src, const TransformerEncoderCallOptions& call = {}) const;
  [[nodiscard]] Tensor operator()(const Tensor& src, const TransformerEncoderCallOptions& call = {}) const {
    return detail::call_module(*this, src, call);
  }

  ModuleList<TransformerEncoderLayer>& layers;
  LayerNorm* norm = nullptr;
};

/// The same for decoder layers.
class TransformerDecoder : public Module {
 public:
  TransformerDecoder(const TransformerDecoderLayer& layer, int64_t num_layers);
  TransformerDecoder(const TransformerDecoderLayer& layer, int64_t num_layers, LayerNorm&& last_norm);

  [[nodiscard]] Tensor forward(const Tensor& tgt, const Tensor& memory,
                               const TransformerDecoderCallOptions& call = {}) const;
  [[nodiscard]] Tensor operator()(const Tensor& tgt, const Tensor& memory,
                                  const TransformerDecoderCallOptions& call = {}) const {
    return detail::call_module(*this, tgt, memory, call);
  }

  ModuleList<TransformerDecoderLayer>& layers;
  LayerNorm* norm = nullptr;
};

struct TransformerOptions {
  int64_t d_model = 512;
  int64_t nhead = 8;
  int64_t num_encoder_layers = 6;
  int64_t num_decoder_layers = 6;
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::string activation = "relu";
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
};

struct TransformerCallOptions {
  Tensor src_mask{};
  Tensor tgt_mask{};
  Tensor memory_mask{};
  Tensor src_key_padding_mask{};
  Tensor tgt_key_padding_mask{};
  Tensor memory_key_padding_mask{};
  bool src_is_causal = false;
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

/// An encoder and a decoder, each with a last norm. Every matrix is drawn anew, by Xavier's uniform rule.
class Transformer : public Module {
 public:
  explicit Transformer(const TransformerOptions& options = {});

  [[nodiscard]] Tensor forward(const Tensor& src, const Tensor& tgt, const TransformerCallOptions& call = {}) const;
  [[nodiscard]] Tensor operator()(const Tensor& src, const Tensor& tgt, const TransformerCallOptions& call = {}) const {
    return detail::call_module(*this, src, tgt, call);
  }

  /// The causal mask [size, size]: -infinity above the diagonal, and 0 elsewhere. The `is_causal` options are faster.
  [[nodiscard]] static Tensor generate_square_subsequent_mask(int64_t size, const TensorOptions& options = {});

  TransformerEncoder& encoder;
  TransformerDecoder& decoder;
};

}  // namespace reel::nn
