#include "reel/ops/linear/cuda/few_rows.cuh"

#include <algorithm>

#include "reel/backend/cuda/epilogue.h"
#include "reel/backend/cuda/function.h"
#include "reel/backend/cuda/overlap.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/primitive.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

// A linear layer on a few rows, as in decoding, with any elementwise store.
namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

constexpr int64_t most_rows = 4;
/// Below this many weights, a kernel takes no longer than its launch.
constexpr int64_t least_weights = 1 << 18;

std::optional<cuda::Epilogue> epilogue_for(const Node& node) {
  const Uses operands = node.operands;
  const DType dtype = operands[a].dtype();
  const ProductShape shape(operands);
  const int64_t unit = 16 / element_size(dtype);
  const bool has_dense_rows = !shape.a.transposed && (shape.m == 1 || shape.a.leading % unit == 0);
  if (gpu::kernels() == "vendor" || math_dtype(dtype) != float32 || operands[out].dtype() != dtype ||
      !is_plain_product(node) || shape.batch != 1 || shape.m > most_rows || shape.n * shape.k < least_weights ||
      std::max(shape.n, shape.k) > 1 << 30 || shape.k < 32 * unit || shape.k % unit != 0 || !has_dense_rows ||
      !shape.b.transposed || shape.b.leading % unit != 0 || operands[a].alignment() < 16 ||
      operands[b].alignment() < 16)
    return {};
  return cuda::Epilogue::of(node, out, {.column_dim = operands[out].shape().size() - 1, .width = 1});
}

PlanPtr build(const Node& node) {
  std::optional<cuda::Epilogue> epilogue = epilogue_for(node);
  if (!epilogue) return nullptr;
  const ProductShape shape(node.operands);
  const DType dtype = node.operands[a].dtype();
  // A warp's share is one batch of loads, or less if that leaves multiprocessors idle.
  const int64_t loads = shape.k * element_size(dtype) / (int64_t{32} * 16);
  const int64_t wanted = std::max(loads / FewRows::batch, int64_t{16} * cuda::properties().multiprocessors / shape.n);
  const auto slices = static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(std::min(wanted, loads), 1, FewRows::warps))));
  const cuda::Function<FewRows> kernel(
      {"reel/ops/linear/cuda/few_rows.cuh",
       fmt::format("few_rows<{}, {}, {}, {}, Epilogue>", cuda::type_name(dtype), shape.m, shape.k, slices),
       epilogue->definition()});
  const cuda::Grid grid{
      .blocks = ceil_div(shape.n, FewRows::warps / slices), .threads = 32 * FewRows::warps, .overlaps = true};
  return make_plan("nvrtc", 0, [kernel, grid, shape, epilogue = std::move(*epilogue)](const Run& run) {
    kernel.launch(
        grid, cuda::stream_of(run),
        {run.data[a], run.data[b], run.data[bias], shape.a.leading, shape.b.leading, static_cast<int32_t>(shape.n),
         cuda::LaunchOverlap::may_read_early(run.data[b]) ? 1 : 0, epilogue.bind(run)});
  });
}

const Register<MatrixProduct> kernel({.name = "few rows",
                                      .platform = Platform::cuda,
                                      .is_untimed = true,
                                      .accepts = [](const Node& node) { return epilogue_for(node).has_value(); },
                                      .accepts_stores = [](const Node& /*node*/) { return true; },
                                      .build = build});

}  // namespace
}  // namespace reel::detail
