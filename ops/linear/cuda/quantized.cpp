#include "reel/ops/linear/cuda/quantized.cuh"

#include <algorithm>

#include "reel/backend/cuda/epilogue.h"
#include "reel/backend/cuda/function.h"
#include "reel/backend/cuda/overlap.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/quantized.h"
#include "reel/tensor/layout.h"

// A quantized layer on a few rows, as in decoding, with any elementwise store.
namespace reel::detail {
namespace {

using enum QuantizedProduct::Slot;
static_assert(QuantizedRows::block == quantized_block);

constexpr int64_t most_rows_of_block = 4;

std::optional<cuda::Epilogue> epilogue_for(const Node& node) {
  return cuda::Epilogue::of(node, out, {.column_dim = node.operands[out].shape().size() - 1, .width = 1});
}

/// Which kernel runs, with the template arguments that only it has.
struct Variant {
  const char* name;
  std::string arguments;
  int64_t columns;  ///< of a thread block
  int64_t warps;
};

Variant variant_for(const QuantizedShape& shape, DType dtype, int64_t rows) {
  const auto power_of_two = [](int64_t wanted, int64_t least, int64_t most) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp(wanted, least, most))));
  };
  // If there are threads enough, each loads once, and so all loads of the weight start before the kernel waits.
  if (is_half(dtype) && cuda::properties().architecture >= 80) {
    const int64_t rounds = shape.bits == 4 && rows <= 2 ? 4 : 2;
    const int64_t warps = power_of_two(ceil_div(shape.k, 4 * rounds * quantized_block), 2, 16);
    return {"quantized_fragments", fmt::format("{}, {}", warps, rounds), 16, warps};
  }
  const int64_t slices = power_of_two(ceil_div(shape.k, 32 * quantized_block), 1, QuantizedRows::warps);
  return {"quantized_rows", std::to_string(slices), QuantizedRows::warps / slices * QuantizedRows::bundle,
          QuantizedRows::warps};
}

PlanPtr build(const Node& node) {
  std::optional<cuda::Epilogue> epilogue = epilogue_for(node);
  if (!epilogue) return nullptr;
  const QuantizedShape shape(node.operands);
  const DType dtype = node.operands[input].dtype();
  const int64_t row_blocks = ceil_div(shape.m, most_rows_of_block);
  const int64_t rows = ceil_div(shape.m, row_blocks);
  const Variant variant = variant_for(shape, dtype, rows);
  const cuda::Function<QuantizedRows> kernel(
      {"reel/ops/linear/cuda/quantized_fragments.cuh",
       fmt::format("{}<{}, {}, {}, {}, {}, {}, Epilogue>", variant.name, cuda::type_name(dtype), shape.bits, rows,
                   shape.k, shape.group_size, variant.arguments),
       epilogue->definition()});
  const cuda::Grid grid{.blocks = ceil_div(shape.n, variant.columns),
                        .threads = static_cast<int>(32 * variant.warps),
                        .blocks_y = static_cast<int>(row_blocks),
                        .overlaps = true};
  return make_plan("nvrtc", 0, [kernel, grid, shape, epilogue = std::move(*epilogue)](const Run& run) {
    const bool is_constant =
        cuda::LaunchOverlap::may_read_early(run.data[codes]) && cuda::LaunchOverlap::may_read_early(run.data[scales]);
    kernel.launch(grid, cuda::stream_of(run),
                  {run.data[input], run.data[codes], run.data[scales], run.data[bias], static_cast<int32_t>(shape.m),
                   static_cast<int32_t>(shape.n), is_constant ? 1 : 0, epilogue.bind(run)});
  });
}

const Register<QuantizedProduct> kernel({.name = "few rows",
                                         .platform = Platform::cuda,
                                         .is_untimed = true,
                                         .accepts_stores =
                                             [](const Node& node) { return epilogue_for(node).has_value(); },
                                         .build = build});

}  // namespace
}  // namespace reel::detail
