#include "reel/nn/embedding.h"

#include "reel/nn/init.h"
#include "reel/tensor/layout.h"

namespace reel::nn {
namespace {

Shape table_shape(int64_t rows, int64_t width) {
  Shape shape{rows, width};
  detail::check_shape("Embedding", shape);
  return shape;
}

}  // namespace

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options)
    : weight(empty_parameter("weight", table_shape(num_embeddings, embedding_dim))), options_(options) {
  std::optional<int64_t>& padding = options_.padding_idx;
  if (padding && (*padding < -num_embeddings || *padding >= num_embeddings)) {
    detail::fail("Embedding", "padding_idx {} is out of range for {} embeddings", *padding, num_embeddings);
  }
  if (padding && *padding < 0) *padding += num_embeddings;
  init::normal_(weight);
  if (padding) init::zeros_(weight.detach()[*padding]);
}

std::string Embedding::extra_repr() const {
  std::string text = fmt::format("{}, {}", weight.size(0), weight.size(1));
  if (options_.padding_idx) text += fmt::format(", padding_idx={}", *options_.padding_idx);
  if (options_.max_norm) text += fmt::format(", max_norm={}", *options_.max_norm);
  if (options_.norm_type != 2) text += fmt::format(", norm_type={}", options_.norm_type);
  if (options_.scale_grad_by_freq) text += ", scale_grad_by_freq=True";
  return text;
}

}  // namespace reel::nn
