#include "reel/nn/embedding.h"

#include "reel/nn/init.h"
#include "reel/tensor/checks.h"

namespace reel::nn {
namespace {

Shape table_shape(const char* op, int64_t rows, int64_t width) {
  Shape shape{rows, width};
  detail::check_shape(op, shape);
  return shape;
}

/// It also makes `padding` count from the start.
void fill_table(const char* op, const Tensor& weight, std::optional<int64_t>& padding) {
  const int64_t rows = weight.size(0);
  if (padding && (*padding < -rows || *padding >= rows)) {
    detail::fail(op, "padding_idx {} is out of range for {} embeddings", *padding, rows);
  }
  if (padding && *padding < 0) *padding += rows;
  init::normal_(weight);
  if (padding) init::zeros_(weight.detach()[*padding]);
}

}  // namespace

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options)
    : weight(empty_parameter("weight", table_shape("Embedding", num_embeddings, embedding_dim))), options_(options) {
  fill_table("Embedding", weight, options_.padding_idx);
}

std::string Embedding::extra_repr() const {
  std::string text = fmt::format("{}, {}", weight.size(0), weight.size(1));
  if (options_.padding_idx) text += fmt::format(", padding_idx={}", *options_.padding_idx);
  if (options_.max_norm) text += fmt::format(", max_norm={}", *options_.max_norm);
  if (options_.norm_type != 2) text += fmt::format(", norm_type={}", options_.norm_type);
  if (options_.scale_grad_by_freq) text += ", scale_grad_by_freq=True";
  return text;
}

EmbeddingBag::EmbeddingBag(int64_t num_embeddings, int64_t embedding_dim, EmbeddingBagOptions options)
    : weight(empty_parameter("weight", table_shape("EmbeddingBag", num_embeddings, embedding_dim))),
      options_(std::move(options)) {
  detail::choose("EmbeddingBag", "mode", options_.mode, {"sum", "mean", "max"});
  fill_table("EmbeddingBag", weight, options_.padding_idx);
}

Tensor EmbeddingBag::forward(const Tensor& input, const Tensor& offsets, const Tensor& per_sample_weights) const {
  return embedding_bag(input, weight,
                       {offsets, options_.max_norm, options_.norm_type, options_.scale_grad_by_freq, options_.mode,
                        per_sample_weights, options_.include_last_offset, options_.padding_idx});
}

std::string EmbeddingBag::extra_repr() const {
  return fmt::format("{}, {}, mode='{}'", weight.size(0), weight.size(1), options_.mode);
}

}  // namespace reel::nn
