#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/pool/primitive.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail {
namespace {

/// Rows run along the width and `inner`, so that coordinates cost a division per row rather than per element.
template <PoolPass pass, class T, int N, class Code>
[[gnu::flatten]] void pool_rows(const PoolWindow window, const PoolShape shape, const Run& run, int64_t begin,
                                int64_t end) {
  const Pooling<T, N, int64_t, Code> pooling(window, shape);
  const int64_t width = (is_backward(pass) ? shape.input : shape.output)[2].size;
  const T* source = run.at<const T>(0);
  T* target = run.at<T>(1);
  Code* codes = run.at<Code>(2);
  int64_t item = begin * width * shape.lane_groups.size;
  for (int64_t row = begin; row < end; ++row) {
    auto place = pooling.locate(pass, item);
    for (place.at[2] = 0; place.at[2] < width; ++place.at[2]) {
      for (place.lane_group = 0; place.lane_group < shape.lane_groups.size; ++place.lane_group) {
        pooling.template compute<pass>(item++, place, source, target, codes);
      }
    }
  }
}

using RowFunction = void (*)(PoolWindow, PoolShape, const Run&, int64_t, int64_t);

template <class T, int N, class Code>
RowFunction max_function(PoolPass pass) {
  if (pass == PoolPass::max) return pool_rows<PoolPass::max, T, N, Code>;
  return pass == PoolPass::select ? pool_rows<PoolPass::select, T, N, Code>
                                  : pool_rows<PoolPass::max_backward, T, N, Code>;
}

template <class T, int N>
RowFunction row_function(PoolPass pass, bool wide_codes) {
  if (pass == PoolPass::average) return pool_rows<PoolPass::average, T, N, uint8_t>;
  if (pass == PoolPass::average_backward) return pool_rows<PoolPass::average_backward, T, N, uint8_t>;
  return wide_codes ? max_function<T, N, int64_t>(pass) : max_function<T, N, uint8_t>(pass);
}

PlanPtr build(const Node& node) {
  const auto& pool = node.core_as<Pool>();
  const Uses operands = node.operands;
  const PoolPass pass = pool.pass;
  const Volumes target(operands[1].shape(), pool.window.rank, pool.format);
  const bool wide_codes = operands[2].defined() && operands[2].dtype() == int64;
  const int64_t lanes = operands[0].dtype() == float32 && target.inner % 8 == 0 ? 8 : 1;
  const RowFunction function = lanes == 8 ? row_function<float, 8>(pass, wide_codes)
                                          : dispatch_full_precision(operands[0].dtype(), [&]<class T>() {
                                              return row_function<T, 1>(pass, wide_codes);
                                            });
  const int64_t rows = target.outer * target.size[0] * target.size[1];
  const int64_t cost = 16 * (operands[0].shape().numel() + operands[1].shape().numel()) / rows;
  return make_plan("cpu", 0, [=, sizes = pool.shape(operands, lanes), taps = pool.window](const Run& run) {
    cpu::parallel_for(rows, cost, [&](int64_t begin, int64_t end) { function(taps, sizes, run, begin, end); });
  });
}

const Register<Pool> kernel({.name = "general", .platform = Platform::cpu, .tier = Tier::fallback, .build = build});

}  // namespace
}  // namespace reel::detail
