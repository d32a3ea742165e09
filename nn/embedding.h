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

}  // namespace reel::nn
