#include "reel/backend/cuda/cudnn.h"

#include <map>
#include <mutex>
#include <vector>

#include "reel/compiler/select/kernel.h"
#include "reel/ops/attention/cuda/primitive.h"
#include "reel/ops/attention/routes.h"

namespace reel::detail {

// The op must know before its forward pass whether the backward pass exists too, so cuDNN's graphs, and the problems
// that it declined, are cached here and not with the plans.
FusedAttention::FutureGraph FusedAttention::start_graph() const {
  constexpr size_t most_graphs = 512;
  static std::mutex mutex;
  static auto& graphs = *new std::map<std::vector<int64_t>, FutureGraph>;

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
    std::erase_if(graphs, [](const auto& kept) { return kept.second.get().use_count() <= 1; });
  const auto build = [*this]() -> std::shared_ptr<const cuda::AttentionGraph> {
    cuda::activate(device_);
    return cuda::AttentionGraph::build(problem_, pass_, cuda::cudnn());
  };
  return graphs.emplace(std::move(words), std::async(std::launch::async, build)).first->second;
}

namespace {

bool accepts_stores(const Node& node) {
  return FusedAttention::only_redirects(node) && FusedAttention::redirected(node).is_supported();
}

PlanPtr build(const Node& node) {
  const auto compiled = FusedAttention::redirected(node).graph();
  if (!compiled) fail(attention_op, "cuDNN has no kernel for query {}", node.operands[0].shape());
  cuda::cudnn();
  return make_plan("cudnn", compiled->workspace_bytes(), [compiled](const Run& run) {
    const std::string error = compiled->run(cuda::cudnn(cuda::stream_of(run)), run.data, run.workspace);
    if (!error.empty()) fail(attention_op, "{}", error);
  });
}

const Register<FusedAttention> kernel(
    {.name = "cudnn",
     .platform = Platform::cuda,
     .calls_vendor = true,
     .accepts = [](const Node& node) { return !node.core_as<FusedAttention>().problem().is_for_tiles; },
     .accepts_stores = accepts_stores,
     .build = build});

}  // namespace
}  // namespace reel::detail
