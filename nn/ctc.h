#pragma once

#include <utility>

#include "reel/nn/module.h"
#include "reel/ops/ctc/ctc.h"

namespace reel::nn {

/// ctc_loss as a module.
class CTCLoss : public Callable<CTCLoss> {
 public:
  explicit CTCLoss(CTCLossOptions options = {}) : options_(std::move(options)) {}

  [[nodiscard]] Tensor forward(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                               const Tensor& target_lengths) const {
    return ctc_loss(log_probs, targets, input_lengths, target_lengths, options_);
  }

 private:
  CTCLossOptions options_;
};

}  // namespace reel::nn
