#include <algorithm>

#include "reel/backend/cuda/function.h"
#include "reel/ops/pool/primitive.h"
#include "reel/ops/window/cuda/store.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

std::string source_of(const PoolWindow& window) {
  return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}}}", window.rank, triple_source(window.size),
                     triple_source(window.stride), triple_source(window.padding), triple_source(window.dilation),
                     window.divisor, window.counts_padding, window.adaptive);
}

}  // namespace

PlanPtr Pool::prepare_cuda_with(const Epilogue& epilogue, Operands operands) const {
  const FinishParameter finish(epilogue);
  const int64_t alignment = std::min({operands[0].alignment(), operands[1].alignment(), finish.alignment(operands)});
  const int64_t lanes = lanes_for(input(operands).inner, operands[0].dtype(), alignment);
  const int64_t items = operands[1].shape().numel() / lanes;
  int64_t largest = std::max(operands[0].shape().numel(), operands[1].shape().numel());
  for (int d = 0; d < 3; ++d) largest = std::max(largest, window.size[d] * window.dilation[d] + window.stride[d]);

  const cuda::Kernel kernel(
      name(), fmt::format(R"(
#include "reel/ops/pool/pool.kernel.h"
using namespace reel::detail;
using T = {};
using Int = {};
using Code = {};
{}
extern "C" __global__ void {}(PoolShape shape, int64_t items, const T* __restrict__ source, T* __restrict__ target,
                              Code* __restrict__ codes, Store store) {{
  constexpr PoolWindow window{};
  constexpr auto pass = PoolPass({});
  const Pooling<T, {}, Int, Code> pooling(window, shape);
  const auto item = thread_number<Int>();
  if (item < items) pooling.compute<pass>(item, pooling.locate(pass, item), source, target, codes, store);
}})",
                          cuda::type_name(operands[0].dtype()), index_type_for(largest),
                          cuda::type_name(operands[2].defined() ? operands[2].dtype() : uint8), finish.source(), name(),
                          source_of(window), static_cast<int>(pass), lanes));
  return make_plan("nvrtc", 0, [=, sizes = shape(operands, lanes)](const Run& run) {
    kernel.launch({ceil_div(items, 256), 256}, cuda::stream_of(run), sizes, items, run.data[0], run.data[1],
                  run.data[2], finish.argument(run));
  });
}

}  // namespace reel::detail
