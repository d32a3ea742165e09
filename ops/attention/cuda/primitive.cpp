#include "reel/ops/attention/cuda/primitive.h"

#include <algorithm>

namespace reel::detail {

void FusedAttention::describe(Key& key) const {
  key << pass_ << problem_.is_bfloat16 << problem_.scale << problem_.dropout << problem_.keys_before
      << problem_.keys_after << problem_.align_last << problem_.deterministic << problem_.is_for_tiles;
}

Arithmetic::Count FusedAttention::arithmetic(Operands /*operands*/) const {
  const auto [batch, heads, queries, width] = problem_.tensors[cuda::AttentionProblem::query].sizes;
  const int64_t keys = problem_.tensors[cuda::AttentionProblem::key].sizes[2];
  const double visible = problem_.keys_after == 0 && queries == keys ? 0.5 : 1;
  const double products = pass_ == cuda::AttentionPass::forward ? 2 : 5;
  return {2 * products * visible * static_cast<double>(batch * heads * queries * width) * static_cast<double>(keys),
          bfloat16};
}

bool FusedAttention::only_redirects(const Node& node) {
  using enum cuda::AttentionProblem::Slot;
  return std::ranges::all_of(node.stores, [&](const Store& store) {
    const Port& to = store.target();
    return store.result >= query_grad && store.result <= value_grad && !store.keeps_result && store.region.is_copy() &&
           to.dtype == node.operands[store.result].dtype() && to.alignment() == 16 && to.strides[3] == 1 &&
           std::all_of(to.strides.begin(), to.strides.end() - 1, [](int64_t stride) { return stride % 8 == 0; });
  });
}

FusedAttention FusedAttention::redirected(const Node& node) {
  FusedAttention pass = node.core_as<FusedAttention>();
  for (const Store& store : node.stores) {
    cuda::AttentionTensor& tensor = pass.problem_.tensors[store.result];
    for (size_t d = 0; d < tensor.sizes.size(); ++d) {
      if (tensor.sizes[d] > 1) tensor.strides[d] = store.target().strides[d];
    }
  }
  return pass;
}

}  // namespace reel::detail
