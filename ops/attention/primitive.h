#pragma once

#include "reel/tensor/cuda/frontend.h"
#include "reel/tensor/primitive.h"

namespace reel::detail {

/// One pass of cuDNN's fused attention. Its operands are the problem's slots, with the layouts that it states.
class FusedAttention : public PrimitiveOf<FusedAttention> {
 public:
  FusedAttention(const cuda::AttentionProblem& problem, cuda::AttentionPass pass) : problem_(problem), pass_(pass) {}

  /// Whether cuDNN has a kernel for this on `device`. Asking the first time compiles it.
  [[nodiscard]] bool is_supported(Device device) const;

  [[nodiscard]] const char* name() const override {
    return pass_ == cuda::AttentionPass::forward ? "attention" : "attention_backward";
  }
  void describe(Key& key) const override;
  [[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override;

 private:
  [[nodiscard]] std::shared_ptr<const cuda::AttentionGraph> graph(Device device) const;

  cuda::AttentionProblem problem_;
  cuda::AttentionPass pass_;
};

}  // namespace reel::detail
