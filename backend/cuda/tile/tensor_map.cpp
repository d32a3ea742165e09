#include "reel/backend/cuda/tile/tensor_map.h"

#include <cuda.h>

#include "reel/backend/cuda/nvrtc.h"

namespace reel::detail::tile {
namespace {

static_assert(sizeof(TensorMap) == sizeof(CUtensorMap));

CUtensorMapDataType type_of(DType dtype) {
  if (dtype == float32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return dtype == float16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

TensorMap checked(CUresult status, const CUtensorMap& map) {
  if (status != CUDA_SUCCESS)
    fail("tile kernel", "the driver refused a tensor map, with error {}", static_cast<int>(status));
  return bits_as<TensorMap>(map);
}

/// How far the start of the last patch lies beyond the last element.
int upper_corner(const Slide& slide, int64_t size) {
  return static_cast<int>((slide.outputs - 1) * slide.stride - slide.padding - (size - 1));
}

/// A dimension of a tensor, with its stride in elements.
struct Dimension {
  int64_t size;
  int64_t stride;
  int in_box;
};

/// The dimensions are those after the first, which has `length` dense elements.
TensorMap tiled_map(const void* address, DType dtype, int64_t length, std::initializer_list<Dimension> dimensions) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(cuda::driver_function("cuTensorMapEncodeTiled"));
  cuuint64_t sizes[4] = {static_cast<cuuint64_t>(length)};
  cuuint64_t strides[3] = {};
  cuuint32_t box[4] = {static_cast<cuuint32_t>(line_bytes / element_size(dtype))};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  cuuint32_t rank = 1;
  for (const Dimension& dimension : dimensions) {
    strides[rank - 1] = dimension.stride * element_size(dtype);
    sizes[rank] = dimension.size;
    box[rank++] = dimension.in_box;
  }
  CUtensorMap map;
  return checked(encode(&map, type_of(dtype), rank, const_cast<void*>(address), sizes, strides, box, steps,
                        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 map);
}

}  // namespace

TensorMap map_of(const void* address, DType dtype, const Heads& heads, int box_rows) {
  const auto& [sizes, strides] = heads;
  return tiled_map(address, dtype, sizes[3],
                   {{sizes[2], strides[2], box_rows}, {sizes[1], strides[1], 1}, {sizes[0], strides[0], 1}});
}

TensorMap map_of(const void* address, DType dtype, const Lines& lines, int box_lines) {
  return tiled_map(
      address, dtype, lines.length,
      {{lines.taps, lines.taps > 1 ? lines.tap_stride : lines.stride, 1}, {lines.count, lines.stride, box_lines}});
}

TensorMap map_of(const void* address, DType dtype, const Images& images, const Problem& problem, int box_lines) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeIm2col)>(cuda::driver_function("cuTensorMapEncodeIm2col"));
  const auto width = static_cast<cuuint64_t>(element_size(dtype));
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(images.channels), static_cast<cuuint64_t>(images.width),
                              static_cast<cuuint64_t>(images.height), static_cast<cuuint64_t>(images.count)};
  const auto row_bytes = static_cast<cuuint64_t>(images.row_stride) * width;
  const cuuint64_t strides[] = {static_cast<cuuint64_t>(images.pixel_stride) * width, row_bytes, row_bytes * sizes[2]};
  const int lower[] = {-problem.across.padding, -problem.down.padding};
  const int upper[] = {upper_corner(problem.across, images.width), upper_corner(problem.down, images.height)};
  const cuuint32_t steps[] = {1, static_cast<cuuint32_t>(problem.across.stride),
                              static_cast<cuuint32_t>(problem.down.stride), 1};
  CUtensorMap map;
  return checked(
      encode(&map, type_of(dtype), 4, const_cast<void*>(address), sizes, strides, lower, upper,
             static_cast<cuuint32_t>(line_bytes / width), box_lines, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      map);
}

bool can_slide(const Slide& slide, int64_t size) {
  // Corners are signed bytes, and a tap's offset is an unsigned one.
  const auto is_byte = [](int value) { return value >= -128 && value < 128; };
  return slide.stride <= 8 && is_byte(-slide.padding) && is_byte(upper_corner(slide, size)) &&
         (slide.taps - 1) * slide.dilation < 256;
}

}  // namespace reel::detail::tile
