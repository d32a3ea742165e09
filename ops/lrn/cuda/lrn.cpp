#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/lrn/primitive.h"
#include "reel/ops/window/cuda/store.h"

namespace reel::detail {
namespace {

PlanPtr build(const Node& node) {
  const auto& lrn = node.core_as<Lrn>();
  const std::vector<Use> operands = node.uses();
  const WindowStore store(node);
  const LrnProblem sizes = lrn.problem(operands[0].shape());
  const int64_t items = operands[0].shape().numel() / sizes.channels * sizes.runs.size;
  const bool whole_runs = sizes.inner.size == 1 && sizes.channels % lrn_run == 0 && common_alignment(operands) == 16;
  const cuda::Function<LrnProblem, int64_t, const void*, void*, const void*, StoreSides> function(
      {"reel/ops/lrn/cuda/lrn.cuh",
       fmt::format("local_response_norm<{}, {}, {}, {}, {}, StoreFunction>", cuda::type_name(operands[0].dtype()),
                   index_type_for(items * lrn_run), whole_runs, lrn.size, operands[2].defined()),
       store.definition()});
  return make_plan("nvrtc", 0, [=](const Run& run) {
    function.launch({ceil_div(items, 256), 256}, cuda::stream_of(run), sizes, items, run.data[0], run.data[1],
                    run.data[2], store.sides(run));
  });
}

const Register<Lrn> kernel(
    {.name = "runs", .platform = Platform::cuda, .accepts_stores = WindowStore::accepts, .build = build});

}  // namespace
}  // namespace reel::detail
