#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/lrn/primitive.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail {
namespace {

template <class T, bool whole_runs>
PlanPtr prepare_runs(const LrnProblem& problem, int size, int64_t items) {
  return make_plan("cpu", 0, [=](const Run& run) {
    cpu::parallel_for(items, 400, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const LrnRun<T, int64_t, whole_runs> channels(problem, size, item);
        if (run.data[2] == nullptr) {
          channels.forward(run.at<const T>(0), run.at<T>(1));
        } else {
          channels.backward(run.at<const T>(0), run.at<const T>(2), run.at<T>(1));
        }
      }
    });
  });
}

PlanPtr build(const Node& node) {
  const auto& lrn = node.core_as<Lrn>();
  const Uses operands = node.operands;
  const LrnProblem sizes = lrn.problem(operands[0].shape());
  const int64_t items = operands[0].shape().numel() / sizes.channels * sizes.runs.size;
  const bool whole_runs = sizes.inner.size == 1 && sizes.channels % lrn_run == 0;
  return dispatch_full_precision(operands[0].dtype(), [&]<class T>() {
    return (whole_runs ? prepare_runs<T, true> : prepare_runs<T, false>)(sizes, static_cast<int>(lrn.size), items);
  });
}

const Register<Lrn> kernel({.name = "runs", .platform = Platform::cpu, .build = build});

}  // namespace
}  // namespace reel::detail
