#pragma once

#include <future>

#include "reel/compiler/ir/node.h"
#include "reel/ops/attention/cuda/frontend.h"
#include "reel/runtime/arithmetic.h"
#include "reel/runtime/launch.h"

namespace reel::detail {

/// One pass of attention that does not store the scores. Its operands are the problem's slots, with the layouts that it
/// states.
class FusedAttention final : public PrimitiveOf<FusedAttention>, public Arithmetic {
 public:
  using FutureGraph = std::shared_future<std::shared_ptr<const cuda::AttentionGraph>>;

  FusedAttention(const cuda::AttentionProblem& problem, cuda::AttentionPass pass, Device device)
      : problem_(problem), pass_(pass), device_(device) {}

  [[nodiscard]] const cuda::AttentionProblem& problem() const { return problem_; }
  [[nodiscard]] cuda::AttentionPass pass() const { return pass_; }

  /// Whether cuDNN has a kernel for this. Asking the first time compiles it.
  [[nodiscard]] bool is_supported() const { return graph() != nullptr; }

  [[nodiscard]] const char* name() const override {
    return pass_ == cuda::AttentionPass::forward ? "attention" : "attention_backward";
  }
  void describe(Key& key) const override;
  [[nodiscard]] Count arithmetic(Operands operands) const override;

  /// Null if cuDNN has none.
  [[nodiscard]] std::shared_ptr<const cuda::AttentionGraph> graph() const { return start_graph().get(); }
  /// Has another thread compile it, unless that has begun.
  FutureGraph start_graph() const;  // NOLINT(modernize-use-nodiscard)

  /// Whether the node's stores only copy gradients into larger tensors, in which their rows are dense and aligned.
  static bool only_redirects(const Node& node);
  /// The pass of such a node, writing straight to its stores' targets.
  static FusedAttention redirected(const Node& node);

 private:
  cuda::AttentionProblem problem_;
  cuda::AttentionPass pass_;
  Device device_;
};

}  // namespace reel::detail
