#include <algorithm>

#include "reel/backend/cuda/column_blocks.cuh"
#include "reel/backend/cuda/epilogue.h"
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
    function.launch({.blocks = ceil_div(items, 256), .overlaps = true}, cuda::stream_of(run), shape, items, run.data[0],
                    run.data[1], run.data[2], store.sides(run));
  });
}

/// For the sums that the gradient of a batch norm before the pool starts with.
std::optional<cuda::Epilogue> summing_epilogue_for(const Node& node) {
  constexpr int64_t least_elements = 1 << 20;
  const auto& pool = node.core_as<Pool>();
  const Use& target = node.operands[1];
  const int64_t elements = std::max(node.operands[0].shape().numel(), target.shape().numel());
  if (!is_backward(pool.pass) || pool.format != channels_last || pool.window.rank != 2 || !pool.window.has_few_taps() ||
      target.shape().size() != 4 || math_dtype(target.dtype()) != float32 || elements < least_elements ||
      elements > 1 << 30 || std::ranges::max(pool.window.dilation) > 1 || std::ranges::max(pool.window.stride) > 256 ||
      common_alignment(node.operands) < 16 || node.stores.size() != 1 || !node.stores[0].region.has_rows())
    return {};
  return cuda::Epilogue::of(node, 1, {.column_dim = 1, .width = static_cast<int>(16 / element_size(target.dtype()))});
}

/// Whether a thread's registers hold a patch with all its covers.
bool takes_patches(const Node& node, const cuda::Epilogue& epilogue) {
  constexpr int most_registers = 72;
  const auto& pool = node.core_as<Pool>();
  const auto is_small = [&](int d) { return pool.window.stride[d] == 2 && pool.window.size[d] <= 3; };
  return pool.pass == PoolPass::max_backward && node.operands[2].dtype() == uint8 && is_small(1) && is_small(2) &&
         epilogue.registers(4) <= most_registers;
}

PlanPtr build_with_sums(const Node& node) {
  const auto& pool = node.core_as<Pool>();
  const Uses operands = node.operands;
  const cuda::Epilogue epilogue = *summing_epilogue_for(node);
  const Shape& target = operands[1].shape();
  const int64_t width = 16 / element_size(operands[1].dtype());
  const bool has_patches = takes_patches(node, epilogue);
  const int64_t down = ceil_div(target[2], has_patches ? pool.window.stride[1] : 1);
  const int64_t across = ceil_div(target[3], has_patches ? pool.window.stride[2] : 1);
  const ColumnBlocks blocks = ColumnBlocks::of(target[1] / width, target[0] * down * across,
                                               (has_patches ? 2 : 12) * int64_t{cuda::properties().multiprocessors});
  const cuda::Grid grid{.blocks = blocks.blocks_down(),
                        .threads = ColumnBlocks::threads,
                        .blocks_y = blocks.blocks_across(),
                        .overlaps = true};
  const auto plan_of = [&](auto launch) {
    return epilogue.finish(make_plan("nvrtc", epilogue.workspace_bytes(grid.blocks), std::move(launch)), node,
                           grid.blocks);
  };
  const PoolShape shape = pool.shape(operands, width);
  if (has_patches) {
    const cuda::Function<PoolShape, Extent, Extent, ColumnBlocks, const void*, const uint8_t*, StorePorts> function(
        {"reel/ops/pool/cuda/unpool.cuh",
         fmt::format("unpool_patches_with_sums<{}, Window, Epilogue>", cuda::type_name(operands[0].dtype())),
         definition_of(pool.window) + epilogue.definition()});
    return plan_of([=](const Run& run) {
      function.launch(grid, cuda::stream_of(run), shape, extent_of(down), extent_of(across), blocks, run.data[0],
                      run.at<const uint8_t>(2), epilogue.bind(run));
    });
  }
  const cuda::Function<PoolShape, ColumnBlocks, const void*, void*, StorePorts> function(
      {"reel/ops/pool/cuda/unpool.cuh",
       fmt::format("unpool_with_sums<{}, {}, {}, Window, Epilogue>", cuda::type_name(operands[0].dtype()),
                   cuda::type_name(operands[2].defined() ? operands[2].dtype() : uint8), static_cast<int>(pool.pass)),
       definition_of(pool.window) + epilogue.definition()});
  return plan_of([=](const Run& run) {
    function.launch(grid, cuda::stream_of(run), shape, blocks, run.data[0], run.data[2], epilogue.bind(run));
  });
}

const Register<Pool> summing_kernel({.name = "windows with sums",
                                     .platform = Platform::cuda,
                                     .sums_in_stores = true,
                                     .accepts = [](const Node& node) { return summing_epilogue_for(node).has_value(); },
                                     .accepts_stores = [](const Node& /*node*/) { return true; },
                                     .build = build_with_sums});
const Register<Pool> kernel(
    {.name = "windows", .platform = Platform::cuda, .accepts_stores = WindowStore::accepts, .build = build});

}  // namespace
}  // namespace reel::detail
