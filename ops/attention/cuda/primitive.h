#pragma once

#include "reel/ops/attention/cuda/frontend.h"
#include "reel/runtime/strided_writer.h"

namespace reel::detail {

/// One pass of cuDNN's fused attention. Its operands are the problem's slots, with the layouts that it states.
class FusedAttention : public PrimitiveOf<FusedAttention>, public WritesStrided {
 public:
  FusedAttention(const cuda::AttentionProblem& problem, cuda::AttentionPass pass, Device device)
      : problem_(problem), pass_(pass), device_(device) {}

  /// Whether cuDNN has a kernel for this. Asking the first time compiles it.
  [[nodiscard]] bool is_supported() const { return graph() != nullptr; }

  [[nodiscard]] const char* name() const override {
    return pass_ == cuda::AttentionPass::forward ? "attention" : "attention_backward";
  }
  void describe(Key& key) const override;
  [[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override;
  [[nodiscard]] std::shared_ptr<const Primitive> writing_to(size_t result, const Layout& layout) const override;

 private:
  [[nodiscard]] std::shared_ptr<const cuda::AttentionGraph> graph() const;

  cuda::AttentionProblem problem_;
  cuda::AttentionPass pass_;
  Device device_;
};

}  // namespace reel::detail
