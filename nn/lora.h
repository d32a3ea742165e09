#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "reel/nn/module.h"

// Low-rank adaptation (Hu et al., 2021) of a model's Linear layers.
namespace reel::nn {

struct LoraOptions {
  int64_t rank = 8;
  double alpha = 8;  ///< the adapter's result is multiplied by alpha / rank
  /// Layers whose path is one of these, or ends in a dot and one of these. None takes every Linear.
  std::vector<std::string> targets{};
  double dropout = 0;       ///< on the adapter's input, in training mode
  bool use_rslora = false;  ///< multiplies by alpha / sqrt(rank) instead
};

/// Gives each target the children "lora_A" and "lora_B", whose product it adds to its result, and freezes all
/// parameters but those of adapters. "lora_B" starts as zeros, so the model's results do not change.
void add_lora(Module& model, const LoraOptions& options = {});

/// Adds each adapter to its layer's weight, and removes it. The parameters stay frozen.
void merge_lora(Module& model);

}  // namespace reel::nn
