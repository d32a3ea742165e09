#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "reel/ops/window/lanes.kernel.h"
#include "reel/tensor/tensor.h"

// What the ops that slide a window over one to three spatial dimensions share. They all work in three: the missing
// ones come first, with size 1.
namespace reel::detail {

using Triple = std::array<int64_t, 3>;

/// The option `what` for each of `rank` dimensions, after `neutral` for the missing ones. Each is at least `lowest`.
Triple per_dimension(std::string_view op, std::string_view what, const Shape& given, int64_t rank, int64_t lowest,
                     int64_t neutral);

/// As Python prints a tuple. A lone number is repeated for each of `rank` dimensions.
std::string tuple_text(const Shape& values, int64_t rank);

/// The last `rank` sizes of `shape`.
Triple spatial_size(const Shape& shape, int64_t rank);
/// `shape` with its last `rank` sizes replaced.
Shape with_spatial_size(Shape shape, int64_t rank, const Triple& size);

/// The format of the result of an op on the last `rank` dimensions of `input`.
MemoryFormat window_format(const Tensor& input, int64_t rank);

/// `tensor` itself if it has that dtype and format, else a copy. Nothing is recorded.
Tensor packed_as(const Tensor& tensor, DType dtype, MemoryFormat format);

/// A tensor that is packed in some format, seen as the row-major array [outer, depth, height, width, inner].
/// `inner` is the channels if they come last, and otherwise 1.
struct Volumes {
  Volumes(const Shape& shape, int64_t rank, MemoryFormat format);

  int64_t outer = 1;
  Triple size;
  int64_t inner = 1;
};

Extent extent_of(int64_t size);

/// How many neighbours out of `count` a GPU thread can move at once, given the alignment of their addresses.
int64_t lanes_for(int64_t count, DType dtype, int64_t alignment);

/// As an initializer in kernel source.
std::string triple_source(std::span<const int64_t, 3> values);

/// The narrowest type, as kernel source spells it, that can index `count` elements.
const char* index_type_for(int64_t count);

constexpr int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace reel::detail
