#include "reel/ops/linear/cuda/matrix_helpers.h"

#include <algorithm>

#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

constexpr int scalar_lanes = 32;

constexpr const char* header = "reel/ops/linear/cuda/matrix_helpers.cuh";

SumFunction compile_sum(DType from, DType to, int64_t lanes, int64_t width) {
  return SumFunction(
      {header, fmt::format("sum_lines<{}, {}, {}, {}>", cuda::type_name(from), cuda::type_name(to), lanes, width)});
}

/// Enough blocks to fill the GPU, `across` of them side by side, and at most `most_down` above each other.
cuda::Grid grid_of(int64_t across, int64_t most_down) {
  const int64_t wanted = ceil_div(8 * int64_t{cuda::properties().multiprocessors}, across);
  return {.blocks = across, .blocks_y = static_cast<int>(std::min(wanted, most_down))};
}

}  // namespace

SumLines::SumLines(const Lines& lines, int64_t alignment, DType dtype, DType sums_dtype) : lines_(lines) {
  const int64_t packet = 16 / element_size(dtype);
  const bool is_aligned = alignment == 16 && lines.length % packet == 0 && lines.leading % packet == 0;
  const int64_t width = is_aligned ? packet : 1;
  const int64_t lanes = is_aligned ? 8 : scalar_lanes;
  // Up to about a thousand lines a second launch costs more than it saves.
  grid_ = grid_of(ceil_div(lines.length, lanes * width), lines.count <= 1024 ? 1 : lines.count / 256);
  if (grid_.blocks_y == 1) {
    first_ = compile_sum(dtype, sums_dtype, lanes, width);
    return;
  }
  first_ = compile_sum(dtype, math_dtype(dtype), lanes, width);
  second_ = compile_sum(math_dtype(dtype), sums_dtype, scalar_lanes, 1);
  workspace_bytes_ = grid_.blocks_y * lines.length * element_size(math_dtype(dtype));
}

void SumLines::operator()(const void* matrix, void* sums, void* workspace, cudaStream_t stream) const {
  const bool is_split = grid_.blocks_y > 1;
  first_.launch(grid_, stream, matrix, lines_.count, lines_.length, lines_.leading, is_split ? workspace : sums);
  if (!is_split) return;
  second_.launch({.blocks = ceil_div(lines_.length, scalar_lanes)}, stream, workspace, int64_t{grid_.blocks_y},
                 lines_.length, lines_.length, sums);
}

CopyResized::CopyResized(const Lines& from, const Lines& to, DType dtype)
    : from_(from),
      to_(to),
      grid_(grid_of(ceil_div(to.length, 256), to.count)),
      kernel_({header, fmt::format("copy_resized<uint{}_t>", 8 * element_size(dtype))}) {}

void CopyResized::operator()(const void* source, void* target, cudaStream_t stream) const {
  kernel_.launch(grid_, stream, source, from_.count, from_.length, from_.leading, target, to_.count, to_.length,
                 to_.leading);
}

AddBias::AddBias(int64_t batch, int64_t batch_stride, const Lines& lines, DType dtype)
    : batch_(batch),
      batch_stride_(batch_stride),
      lines_(lines),
      grid_(grid_of(ceil_div(lines.length, 256), batch * lines.count)),
      kernel_({header, fmt::format("add_bias<{}>", cuda::type_name(dtype))}) {}

void AddBias::operator()(const void* bias, void* target, cudaStream_t stream) const {
  kernel_.launch(grid_, stream, bias, target, batch_, batch_stride_, lines_.count, lines_.length, lines_.leading);
}

}  // namespace reel::detail
