#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "reel/tensor/tensor.h"

namespace reel {

struct EmbeddingOptions {
  std::optional<int64_t> padding_idx{};  ///< this row gets no gradient
  std::optional<double> max_norm{};      ///< longer rows that are looked up are first scaled to this norm, in place
  double norm_type = 2;                  ///< the order of that norm
  bool scale_grad_by_freq = false;       ///< divides a row's gradient by the number of times that it was looked up
};

/// The rows of `weight` [rows, width] that the integers in `input` name. The result is [*input.shape(), width].
[[nodiscard]] Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options = {});

struct EmbeddingBagOptions {
  Tensor offsets{};  ///< where each bag starts in a vector `input`
  std::optional<double> max_norm{};
  double norm_type = 2;
  bool scale_grad_by_freq = false;
  std::string mode = "mean";             ///< or "sum" or "max"
  Tensor per_sample_weights{};           ///< of the shape of `input`; only for "sum"
  bool include_last_offset = false;      ///< `offsets` also has the end of the last bag
  std::optional<int64_t> padding_idx{};  ///< this row counts in no bag
};

/// The embeddings of each bag, reduced to one: [bags, width]. A bag is a row of the matrix `input`, or a run of the
/// vector. An empty one gives zeros.
[[nodiscard]] Tensor embedding_bag(const Tensor& input, const Tensor& weight, const EmbeddingBagOptions& options = {});

}  // namespace reel
