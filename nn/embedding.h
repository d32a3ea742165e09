#pragma once

#include <cstdint>
#include <string>

#include "reel/nn/module.h"
#include "reel/ops/embedding/embedding.h"

namespace reel::nn {

/// A table of vectors, looked up by integers. They start as standard normal values, and row `padding_idx` as zeros.
class Embedding : public Callable<Embedding> {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options = {});

  /// From [...] integers to [..., embedding_dim].
  [[nodiscard]] Tensor forward(const Tensor& input) const { return embedding(input, weight, options_); }
  [[nodiscard]] std::string extra_repr() const override;

  Tensor& weight;  ///< [num_embeddings, embedding_dim]

 private:
  EmbeddingOptions options_;
};

struct EmbeddingBagOptions {
  std::optional<double> max_norm{};
  double norm_type = 2;
  bool scale_grad_by_freq = false;
  std::string mode = "mean";  ///< or "sum" or "max"
  bool include_last_offset = false;
  std::optional<int64_t> padding_idx{};
};

/// embedding_bag as a layer. Its table starts as Embedding's.
class EmbeddingBag : public Callable<EmbeddingBag> {
 public:
  EmbeddingBag(int64_t num_embeddings, int64_t embedding_dim, EmbeddingBagOptions options = {});

  [[nodiscard]] Tensor forward(const Tensor& input, const Tensor& offsets = {},
                               const Tensor& per_sample_weights = {}) const;
  [[nodiscard]] std::string extra_repr() const override;

  Tensor& weight;  ///< [num_embeddings, embedding_dim]

 private:
  EmbeddingBagOptions options_;
};

}  // namespace reel::nn
