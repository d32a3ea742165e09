#include <algorithm>

#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/pool/primitive.h"
#include "reel/ops/window/cuda/store.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

std::string definition_of(const PoolWindow& window) {
  return fmt::format(
      "struct Window {{ static constexpr PoolWindow value() {{ return {{{}, {}, {}, {}, {}, {}, {}, {}}}; }} }};\n",
      window.rank, triple_source(window.size), triple_source(window.stride), triple_source(window.padding),
      triple_source(window.dilation), window.divisor, window.counts_padding, window.adaptive);
}

PlanPtr build(const Node& node) {
  const auto& pool = node.core_as<Pool>();
  const PoolWindow& window = pool.window;
  const std::vector<Use> operands = node.uses();
  const WindowStore store(node);
  const int64_t lanes = lanes_for(pool.input(operands).inner, operands[0].dtype(), common_alignment(operands));
  const int64_t items = operands[1].shape().numel() / lanes;
  int64_t largest = std::max(operands[0].shape().numel(), operands[1].shape().numel());
  for (int d = 0; d < 3; ++d) largest = std::max(largest, window.size[d] * window.dilation[d] + window.stride[d]);

  const cuda::Function<PoolShape, int64_t, const void*, void*, void*, StoreSides> function(
      {"reel/ops/pool/cuda/pool.cuh",
       fmt::format("pool<{}, {}, {}, {}, {}, Window, StoreFunction>", cuda::type_name(operands[0].dtype()), lanes,
                   index_type_for(largest), cuda::type_name(operands[2].defined() ? operands[2].dtype() : uint8),
                   static_cast<int>(pool.pass)),
       definition_of(window) + store.definition()});
  return make_plan("nvrtc", 0, [=, shape = pool.shape(operands, lanes)](const Run& run) {
    function.launch({ceil_div(items, 256), 256}, cuda::stream_of(run), shape, items, run.data[0], run.data[1],
                    run.data[2], store.sides(run));
  });
}

const Register<Pool> kernel(
    {.name = "windows", .platform = Platform::cuda, .accepts_stores = WindowStore::accepts, .build = build});

}  // namespace
}  // namespace reel::detail
