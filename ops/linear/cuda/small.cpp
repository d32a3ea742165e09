#include "reel/ops/linear/cuda/small.cuh"

#include "reel/backend/cuda/epilogue.h"
#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/primitive.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

// A product that takes microseconds, as in a small perceptron, in any layout and with any elementwise store.
namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

/// In multiplications. Below the first, compiling does not pay; above the second, factors are better shared.
constexpr int64_t least_work = 1 << 17;
constexpr int64_t most_work = 1 << 26;
constexpr int64_t most_depth = 4096;
constexpr int64_t most_results = 1 << 19;

std::optional<cuda::Epilogue> epilogue_for(const Node& node) {
  const Uses operands = node.operands;
  const DType dtype = operands[a].dtype();
  if (gpu::kernels() == "vendor" || cuda::properties().architecture < 80 ||
      !(is_half(dtype) || (dtype == float32 && gpu::is_tf32_allowed())) || !node.core_as<MatrixProduct>().is_plain())
    return {};
  const ProductShape shape(operands);
  if (shape.batch != 1 || shape.k > most_depth || shape.m * shape.n > most_results ||
      shape.m * shape.n * shape.k < least_work || shape.m * shape.n * shape.k > most_work ||
      std::max(shape.a.leading, shape.b.leading) > INT32_MAX)
    return {};
  return cuda::Epilogue::of(node, out, {.column_dim = operands[out].shape().size() - 1, .width = 1});
}

std::string fragment_of(const Use& factor, int64_t leading, bool is_along_depth, int64_t count, int64_t depth) {
  const bool has_vectors =
      factor.alignment() == 16 && (leading | (is_along_depth ? depth : count)) % (is_along_depth ? 4 : 2) == 0;
  return fmt::format("SmallFragment<{}, {}, {}>", cuda::type_name(factor.dtype()), is_along_depth, has_vectors);
}

PlanPtr build(const Node& node) {
  std::optional<cuda::Epilogue> epilogue = epilogue_for(node);
  if (!epilogue) return nullptr;
  const Uses operands = node.operands;
  const ProductShape shape(operands);
  const int64_t down = ceil_div(shape.m, SmallProduct::tile);
  const int64_t across = ceil_div(shape.n, SmallProduct::tile);
  const bool has_few_tiles = down * across <= 2 * cuda::properties().multiprocessors;
  const int64_t slices = has_few_tiles && shape.k > int64_t{4} * SmallProduct::tile ? SmallProduct::warps : 2;
  const cuda::Function<SmallProduct> kernel(
      {"reel/ops/linear/cuda/small.cuh",
       fmt::format("small_product<{}, {}, {}, {}, Epilogue>", cuda::type_name(operands[out].dtype()),
                   fragment_of(operands[a], shape.a.leading, !shape.a.transposed, shape.m, shape.k),
                   fragment_of(operands[b], shape.b.leading, shape.b.transposed, shape.n, shape.k), slices),
       epilogue->definition()});
  const cuda::Grid grid{.blocks = down,
                        .threads = SmallProduct::threads,
                        .blocks_y = static_cast<int>(ceil_div(across, SmallProduct::warps / slices)),
                        .overlaps = true};
  return make_plan("nvrtc", 0, [kernel, grid, shape, epilogue = std::move(*epilogue)](const Run& run) {
    const auto factor = [&](size_t slot, int64_t leading, int64_t count) {
      return SmallProduct::Factor{run.data[slot], static_cast<int32_t>(leading), static_cast<int32_t>(count)};
    };
    kernel.launch(grid, cuda::stream_of(run),
                  {factor(a, shape.a.leading, shape.m), factor(b, shape.b.leading, shape.n), run.data[bias],
                   run.data[row_sums], static_cast<int32_t>(shape.k), epilogue.bind(run)});
  });
}

const Register<MatrixProduct> kernel({.name = "small",
                                      .platform = Platform::cuda,
                                      .accepts = [](const Node& node) { return epilogue_for(node).has_value(); },
                                      .accepts_stores = [](const Node& /*node*/) { return true; },
                                      .build = build});

}  // namespace
}  // namespace reel::detail
