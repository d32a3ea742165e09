#include "reel/tensor/layout.h"

#include <algorithm>

namespace reel::detail {
namespace {

/// The dimensions longer than 1, by rising stride.
Dims by_stride(const Layout& layout) {
  Dims dims;
  for (size_t d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] <= 1) continue;
    const int64_t* position = dims.begin();
    while (position != dims.end() && layout.strides[*position] < layout.strides[d]) ++position;
    dims.insert(position, static_cast<int64_t>(d));
  }
  return dims;
}

/// The usual case, which needs no sorting.
bool is_row_major(const Layout& layout) {
  int64_t expected = 1;
  for (size_t d = layout.shape.size(); d-- > 0; expected *= layout.shape[d]) {
    if (layout.strides[d] != expected) return false;
  }
  return true;
}

Strides strides_in_order(const Shape& shape, const Dims& innermost_first) {
  Strides strides(shape.size(), 0);
  int64_t stride = 1;
  for (const int64_t d : innermost_first) {
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

}  // namespace

int64_t wrap_dim(std::string_view op, int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (dim < -count || dim >= count) {
    fail(op, "dimension {} is out of range for {} dimensions: expected {} to {}", dim, rank, -count, count - 1);
  }
  return dim < 0 ? dim + count : dim;
}

Dims wrap_dims(std::string_view op, const Dims& dims, int64_t rank) {
  Dims wrapped;
  for (const int64_t dim : dims) {
    const int64_t d = wrap_dim(op, dim, rank);
    if (std::find(wrapped.begin(), wrapped.end(), d) != wrapped.end()) fail(op, "{} names dimension {} twice", dims, d);
    wrapped.push_back(d);
  }
  return wrapped;
}

void check_shape(std::string_view op, const Shape& shape) {
  int64_t bytes = 16;  // the widest element, with room for an allocator's rounding
  for (const int64_t size : shape) {
    if (size < 0) fail(op, "shape {} has a negative size", shape);
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      fail(op, "shape {} is too large: its size in bytes would overflow", shape);
    }
  }
}

Strides contiguous_strides(const Shape& shape) {
  Strides strides = shape;
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

Strides strides_for(std::string_view op, const Shape& shape, MemoryFormat format) {
  if (format == contiguous_format) return contiguous_strides(shape);
  const bool planar = format == channels_last;
  if (shape.size() != (planar ? 4 : 5)) {
    fail(op, "{} needs {} dimensions, but the shape is {}", planar ? "channels_last" : "channels_last_3d",
         planar ? 4 : 5, shape);
  }
  return strides_in_order(shape, planar ? Dims{1, 3, 2, 0} : Dims{1, 4, 3, 2, 0});
}

Dims dimension_order(const Shape& shape, std::span<const Strides> models) {
  // Positive if `a` belongs outside `b`, negative if inside, 0 if no model tells.
  const auto compare = [&](int64_t a, int64_t b) {
    for (const Strides& strides : models) {
      if (strides[a] == 0 || strides[b] == 0) continue;
      if (strides[a] != strides[b]) return strides[a] > strides[b] ? 1 : -1;
      if (shape[a] > shape[b]) return 1;
    }
    return 0;
  };
  Dims order;
  for (size_t d = shape.size(); d-- > 0;) {
    order.push_back(static_cast<int64_t>(d));
    size_t moving = order.size() - 1;
    for (size_t inner = moving; inner-- > 0;) {
      const int verdict = compare(order[inner], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[inner], order[std::exchange(moving, inner)]);
    }
  }
  return order;
}

Strides strides_like(const Shape& shape, std::span<const Strides> models) {
  return strides_in_order(shape, dimension_order(shape, models));
}

Strides strides_like(const Shape& shape, const Strides& model) { return strides_like(shape, std::span(&model, 1)); }

bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && a[d] != b[d]) return false;
  }
  return true;
}

bool is_dense(const Layout& layout) {
  if (is_row_major(layout) || layout.shape.numel() == 0) return true;
  int64_t expected = 1;
  for (const int64_t d : by_stride(layout)) {
    if (layout.strides[d] != expected) return false;
    expected *= layout.shape[d];
  }
  return true;
}

bool may_overlap_itself(const Layout& layout) {
  if (is_row_major(layout) || layout.shape.numel() == 0) return false;
  int64_t reach = 0;
  for (const int64_t d : by_stride(layout)) {
    if (layout.strides[d] <= reach) return true;
    reach += (layout.shape[d] - 1) * layout.strides[d];
  }
  return false;
}

bool may_share_elements(const Layout& a, const Layout& b) {
  const auto are_apart = [&](int64_t period) {
    // The first and the last remainder of the elements' positions, unless they wrap around.
    const auto remainders = [period](const Layout& layout) {
      std::pair range(layout.offset % period, layout.offset % period);
      for (size_t d = 0; d < layout.shape.size(); ++d)
        range.second += (layout.shape[d] - 1) * (layout.strides[d] % period);
      return range;
    };
    const auto [lower, upper] = std::minmax({remainders(a), remainders(b)});
    return lower.second < upper.first && upper.second < period;
  };
  if (a.shape.numel() == 0 || b.shape.numel() == 0 || are_apart(INT64_MAX)) return false;
  return std::ranges::none_of(a.strides, [&](int64_t stride) { return stride > 1 && are_apart(stride); });
}

int64_t extent(const Layout& layout) {
  if (layout.shape.numel() == 0) return 0;
  int64_t count = 1;
  for (size_t d = 0; d < layout.shape.size(); ++d) count += (layout.shape[d] - 1) * layout.strides[d];
  return count;
}

MemoryFormat suggested_format(const Layout& layout) {
  const size_t rank = layout.shape.size();
  if ((rank != 4 && rank != 5) || layout.strides[1] == 0) return contiguous_format;
  // Sizes of 1 can make a layout fit both formats. Their strides then tell which it was made in.
  int64_t least = 0;
  for (const int64_t d : rank == 4 ? Dims{1, 3, 2, 0} : Dims{1, 4, 3, 2, 0}) {
    if (layout.shape[d] == 0 || layout.strides[d] < least) return contiguous_format;
    if (d == 0 && least == layout.strides[1]) return contiguous_format;
    least = layout.strides[d] * layout.shape[d];
  }
  return rank == 4 ? channels_last : channels_last_3d;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  int64_t* size = shape.end() - shorter.size();
  for (const int64_t other : shorter) {
    if (*size != other && *size != 1 && other != 1) {
      fail(op, "shapes {} and {} do not broadcast: sizes {} and {} meet in dimension {}", a, b, *size, other,
           size - shape.begin());
    }
    if (*size == 1) *size = other;
    ++size;
  }
  return shape;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](int64_t size, int64_t target) { return size == target || size == 1; });
}

Strides broadcast_strides(const Layout& layout, const Shape& shape) {
  Strides strides(shape.size(), 0);
  const size_t lead = shape.size() - layout.shape.size();
  for (size_t d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] == shape[lead + d]) strides[lead + d] = layout.strides[d];
  }
  return strides;
}

}  // namespace reel::detail
