#include "reel/ops/window/window.h"

#include <algorithm>
#include <bit>

#include "reel/compiler/expr/copy.h"

namespace reel::detail {

Triple per_dimension(std::string_view op, std::string_view what, const Shape& given, int64_t rank, int64_t lowest,
                     int64_t neutral) {
  const auto count = static_cast<size_t>(rank);
  if (given.size() != 1 && given.size() != count) {
    fail(op, "{} is {}, but takes one number for all spatial dimensions or one for each of the {}", what, given, rank);
  }
  Triple values{neutral, neutral, neutral};
  for (size_t d = 0; d < count; ++d) {
    const int64_t value = given[given.size() == 1 ? 0 : d];
    // The upper bound keeps products of two options from overflowing.
    if (value < lowest || value > INT32_MAX) {
      fail(op, "{} is {}, but must be at least {} and below 2^31", what, given, lowest);
    }
    values[3 - count + d] = value;
  }
  return values;
}

std::string tuple_text(const Shape& values, int64_t rank) {
  const Shape all = values.size() == 1 && rank > 1 ? Shape(static_cast<size_t>(rank), values[0]) : values;
  const std::string list = to_string(all);
  return fmt::format("({}{})", list.substr(1, list.size() - 2), all.size() == 1 ? "," : "");
}

Triple spatial_size(const Shape& shape, int64_t rank) {
  Triple size{1, 1, 1};
  std::copy(shape.end() - rank, shape.end(), size.end() - rank);
  return size;
}

Shape with_spatial_size(Shape shape, int64_t rank, const Triple& size) {
  std::copy(size.end() - rank, size.end(), shape.end() - rank);
  return shape;
}

MemoryFormat window_format(const Tensor& input, int64_t rank) {
  return input.dim() == rank + 2 ? suggested_format(layout_of(input)) : contiguous_format;
}

Tensor packed_as(const Tensor& tensor, DType dtype, MemoryFormat format) {
  if (tensor.dtype() == dtype) return packed(tensor, format);
  Tensor copy = allocate(tensor.shape(), dtype, tensor.device(), format);
  copy_into(copy, tensor);
  return copy;
}

Volumes::Volumes(const Shape& shape, int64_t rank, MemoryFormat format) : size(spatial_size(shape, rank)) {
  for (size_t d = 0; d + static_cast<size_t>(rank) < shape.size(); ++d) {
    (d == 1 && format != contiguous_format ? inner : outer) *= shape[d];
  }
}

Extent extent_of(int64_t size) {
  if (size < 1 || size > INT32_MAX) return {size, 0, 0};
  const auto divisor = static_cast<uint64_t>(size);
  const auto shift = static_cast<uint32_t>(31 + std::bit_width(divisor - 1));
  return {size, static_cast<uint32_t>(((uint64_t{1} << shift) + divisor - 1) / divisor), shift};
}

int64_t lanes_for(int64_t count, DType dtype, int64_t alignment) {
  int64_t lanes = std::max<int64_t>(std::min<int64_t>(alignment, 16) / element_size(dtype), 1);
  while (count % lanes != 0) lanes /= 2;
  return lanes;
}

std::string triple_source(std::span<const int64_t, 3> values) {
  return fmt::format("{{{}, {}, {}}}", values[0], values[1], values[2]);
}

const char* index_type_for(int64_t count) { return count < (int64_t{1} << 30) ? "int32_t" : "int64_t"; }

}  // namespace reel::detail
