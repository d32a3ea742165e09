#include "reel/ops/linear/cuda/thin.cuh"

#include <algorithm>

#include "reel/backend/cuda/epilogue.h"
#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/primitive.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

// A product with few columns, as in an adapter or a small head, with any elementwise store.
namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

/// For more, the warps' parts would not fit in static shared memory.
constexpr int64_t most_columns = 32;
constexpr int64_t least_rows = 256;
/// Of `a`. With fewer, a kernel takes no longer than its launch.
constexpr int64_t least_elements = 1 << 19;

std::optional<cuda::Epilogue> epilogue_for(const Node& node) {
  const Uses operands = node.operands;
  const DType dtype = operands[a].dtype();
  if (gpu::kernels() == "vendor" || cuda::properties().architecture < 80 || !is_half(dtype) ||
      operands[out].dtype() != dtype || !is_plain_product(node))
    return {};
  const ProductShape shape(operands);
  const bool has_words = shape.b.transposed ? shape.b.leading % 8 == 0 : (shape.b.leading | shape.n) % 2 == 0;
  if (shape.batch != 1 || shape.n > most_columns || shape.m < least_rows || shape.m * shape.k < least_elements ||
      std::max(shape.m, shape.k) > 1 << 30 || shape.a.transposed || (shape.a.leading | shape.k) % 8 != 0 ||
      !has_words || operands[a].alignment() < 16 || operands[b].alignment() < 16)
    return {};
  return cuda::Epilogue::of(node, out, {.column_dim = operands[out].shape().size() - 1, .width = 1});
}

PlanPtr build(const Node& node) {
  std::optional<cuda::Epilogue> epilogue = epilogue_for(node);
  if (!epilogue) return nullptr;
  const ProductShape shape(node.operands);
  const int64_t steps = ceil_div(shape.k, ThinProduct::step);
  const int64_t batch = steps >= 4 && shape.n <= 16 ? 4 : 2;
  const auto slices = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(steps / batch, 1, ThinProduct::warps))));
  const cuda::Function<ThinProduct> kernel(
      {"reel/ops/linear/cuda/thin.cuh",
       fmt::format("thin_product<{}, {}, {}, {}, {}, Epilogue>", cuda::type_name(node.operands[a].dtype()), shape.n,
                   shape.b.transposed, slices, batch),
       epilogue->definition()});
  const cuda::Grid grid{.blocks = ceil_div(shape.m, ThinProduct::warps / slices * ThinProduct::band),
                        .threads = 32 * ThinProduct::warps,
                        .overlaps = true};
  return make_plan("nvrtc", 0, [kernel, grid, shape, epilogue = std::move(*epilogue)](const Run& run) {
    kernel.launch(grid, cuda::stream_of(run),
                  {run.data[a], run.data[b], run.data[bias], shape.a.leading, shape.b.leading,
                   static_cast<int32_t>(shape.m), static_cast<int32_t>(shape.k), epilogue.bind(run)});
  });
}

const Register<MatrixProduct> kernel({.name = "thin",
                                      .platform = Platform::cuda,
                                      .accepts = [](const Node& node) { return epilogue_for(node).has_value(); },
                                      .accepts_stores = [](const Node& /*node*/) { return true; },
                                      .build = build});

}  // namespace
}  // namespace reel::detail
