#pragma once

#include <cstdint>
#include <optional>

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

}  // namespace reel
