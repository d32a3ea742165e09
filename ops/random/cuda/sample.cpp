#include "reel/backend/cuda/runtime.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/random/cuda/curand.h"
#include "reel/ops/random/primitive.h"

namespace reel::detail {
namespace {

PlanPtr build(const Node& node) {
  return make_plan(
      "curand", 0,
      [distribution = node.core_as<Sample>().distribution, count = node.operands[0].shape().numel()](const Run& run) {
        cuda::check(sampler::fill_on_gpu(distribution, run.at<float>(0), count, run.arguments[0], run.arguments[1],
                                         cuda::stream_of(run)),
                    "the sampling kernel");
      });
}

const Register<Sample> kernel({.name = "curand", .platform = Platform::cuda, .calls_vendor = true, .build = build});

}  // namespace
}  // namespace reel::detail
