#include "reel/ops/linear/cuda/float8_transpose.cuh"

#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/float8.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

using enum Float8Transposition::Slot;

PlanPtr build(const Node& node) {
  const int64_t rows = node.operands[in].shape()[0];
  const int64_t columns = node.operands[in].shape()[1];
  const cuda::Function<Float8Tiles> kernel(
      {"reel/ops/linear/cuda/float8_transpose.cuh",
       fmt::format("transpose_float8<{}>", cuda::type_name(node.operands[in].dtype()))});
  const cuda::Grid grid{.blocks = ceil_div(rows, Float8Tiles::side) * ceil_div(columns, Float8Tiles::side),
                        .threads = Float8Tiles::threads,
                        .overlaps = true};
  return make_plan("nvrtc", 0, [=](const Run& run) {
    kernel.launch(grid, cuda::stream_of(run),
                  {run.data[out], run.data[in], run.at<const float>(row_scales), run.at<const float>(scale),
                   run.data[untransposed], rows, columns});
  });
}

const Register<Float8Transposition> kernel({.name = "tiles", .platform = Platform::cuda, .build = build});

}  // namespace
}  // namespace reel::detail
