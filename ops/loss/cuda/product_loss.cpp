#include "reel/ops/loss/product_loss.h"

#include "reel/backend/cuda/tile/plan.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/loss/cuda/product_loss.kernel.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

using enum ProductLoss::Slot;
using tile::LossRows;
using tile::LossScratch;

constexpr const char* header = "reel/ops/loss/cuda/product_loss.cuh";

/// float16 lacks the range for the exponentials.
bool accepts(const Node& node) {
  const Uses operands = node.operands;
  return tile::is_supported() && operands[out].dtype() == bfloat16 && operands[a].dtype() == bfloat16 &&
         common_alignment(operands.first(labels)) == 16;
}

tile::Job job_of(const Node& node) {
  const Uses operands = node.operands;
  const int64_t rows = operands[out].shape()[0];
  const int64_t classes = operands[b].shape()[1];
  const int64_t depth = operands[a].shape()[1];
  return {.factors = {.dtype = bfloat16,
                      .problem = {.rows = static_cast<int32_t>(rows),
                                  .columns = static_cast<int32_t>(operands[out].shape()[1]),
                                  .depth = static_cast<int32_t>(depth)},
                      .a_operand = a,
                      .a = tile::Lines{rows, operands[a].strides()[0], depth},
                      .b_operand = b,
                      .b = {classes, operands[b].strides()[1], depth},
                      .is_b_transposed = false},
          .bias_operand = operands[bias].defined() ? std::optional<size_t>(bias) : std::nullopt,
          .epilogue = tile::epilogue_of(node, out, 1).value(),
          .transform = tile::Transform{"reel/ops/loss/cuda/product_loss.kernel.h", "tile::Exponentials"}};
}

PlanPtr build(const Node& node) {
  const tile::PersistentKernel product(job_of(node), tile::loss_shape, /*is_reversed=*/false);
  const cuda::Function<LossRows> choose_shifts({header, "tile::choose_shifts<tile::Hopper>"});
  const cuda::Function<LossRows, bool> finish({header, "tile::finish_losses<tile::Hopper>"});
  const Uses operands = node.operands;
  const LossRows blank{.out_stride = operands[out].strides()[0],
                       .a_stride = operands[a].strides()[0],
                       .b_stride = operands[b].strides()[1],
                       .rows = static_cast<int32_t>(operands[a].shape()[0]),
                       .classes = static_cast<int32_t>(operands[b].shape()[1]),
                       .depth = static_cast<int32_t>(operands[a].shape()[1]),
                       .parts = static_cast<int32_t>(product.tiles_across())};
  const cuda::Grid grid{
      .blocks = ceil_div(blank.rows, LossRows::per_block), .threads = tile::threads, .overlaps = true};
  return make_plan("nvrtc", LossScratch::bytes(blank.rows, blank.parts), [=](const Run& run) {
    LossRows rows = blank;
    rows.out = run.at<BFloat16>(out);
    rows.a = run.at<BFloat16>(a);
    rows.b = run.at<BFloat16>(b);
    rows.bias = run.at<BFloat16>(bias);
    rows.labels = run.at<int64_t>(labels);
    rows.losses = run.at<float>(losses);
    rows.factors = run.at<float>(factors);
    rows.workspace = run.workspace;
    choose_shifts.launch(grid, cuda::stream_of(run), rows);
    for (const bool is_repeat : {false, true}) {
      product.launch(run, is_repeat ? LossScratch(run.workspace, rows.rows).needs_repeat() : nullptr);
      finish.launch(grid, cuda::stream_of(run), rows, is_repeat);
    }
  });
}

const Register<ProductLoss> kernel({.name = "tiles", .platform = Platform::cuda, .accepts = accepts, .build = build});

}  // namespace
}  // namespace reel::detail
