#include "reel/backend/cuda/cudnn.h"

#include <map>
#include <mutex>
#include <vector>

#include "reel/ops/attention/cuda/primitive.h"
#include "reel/ops/attention/routes.h"

namespace reel::detail {

void FusedAttention::describe(Key& key) const {
  key << pass_ << problem_.is_bfloat16 << problem_.scale << problem_.dropout << problem_.keys_before
      << problem_.keys_after << problem_.align_last << problem_.deterministic;
}

// The op must know before its forward pass whether the backward pass exists too, so graphs and refusals are kept here,
// ahead of the cache of plans.
std::shared_ptr<const cuda::AttentionGraph> FusedAttention::graph() const {
  constexpr size_t most_graphs = 512;
  static std::mutex mutex;
  static auto& graphs = *new std::map<std::vector<int64_t>, std::shared_ptr<const cuda::AttentionGraph>>;

  Key key;
  describe(key);
  std::vector<int64_t> words(key.words.begin(), key.words.end());
  words.push_back(device_.index());
  for (const auto& [sizes, strides] : problem_.tensors) {
    words.insert(words.end(), sizes.begin(), sizes.end());
    words.insert(words.end(), strides.begin(), strides.end());
  }

  const std::scoped_lock lock(mutex);
  if (const auto found = graphs.find(words); found != graphs.end()) return found->second;
  if (graphs.size() >= most_graphs)
    std::erase_if(graphs, [](const auto& kept) { return kept.second.use_count() <= 1; });
  cuda::activate(device_);
  return graphs.emplace(std::move(words), cuda::AttentionGraph::build(problem_, pass_, cuda::cudnn())).first->second;
}

std::shared_ptr<const Primitive> FusedAttention::writing_to(size_t result, const Layout& layout) const {
  using enum cuda::AttentionProblem::Slot;
  if (result < query_grad || result > value_grad || layout.strides[3] != 1) return nullptr;
  const auto moved = std::make_shared<FusedAttention>(*this);
  for (size_t d = 0; d < 3; ++d) {
    if (layout.shape[d] == 1) continue;
    if (layout.strides[d] % 8 != 0) return nullptr;
    moved->problem_.tensors[result].strides[d] = layout.strides[d];
  }
  return moved->is_supported() ? moved : nullptr;
}

PlanPtr FusedAttention::prepare_cuda(Operands operands) const {
  const auto compiled = graph();
  if (!compiled) fail(attention_op, "cuDNN has no kernel for query {}", operands[0].shape());
  cuda::cudnn();
  return make_plan("cudnn", compiled->workspace_bytes(), [compiled](const Run& run) {
    const std::string error = compiled->run(cuda::cudnn(cuda::stream_of(run)), run.data, run.workspace);
    if (!error.empty()) fail(attention_op, "{}", error);
  });
}

}  // namespace reel::detail
