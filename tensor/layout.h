#pragma once

#include <span>
#include <string_view>

#include "reel/tensor/impl.h"

// Arithmetic on shapes and strides. `op` names the caller in errors.
namespace reel::detail {

/// `dim` in [0, rank). As in PyTorch, a tensor of rank 0 accepts 0 and -1.
int64_t wrap_dim(std::string_view op, int64_t dim, int64_t rank);
/// Each of `dims` wrapped, in their order. A repeated one is an error.
Dims wrap_dims(std::string_view op, const Dims& dims, int64_t rank);

/// Refuses negative sizes, and shapes whose bytes would overflow.
void check_shape(std::string_view op, const Shape& shape);

/// The dimensions of `shape`, innermost first. The first model with strides for both decides the order of two.
Dims dimension_order(const Shape& shape, std::span<const Strides> models);

Strides contiguous_strides(const Shape& shape);
Strides strides_for(std::string_view op, const Shape& shape, MemoryFormat format);
/// Dense strides for `shape` that order its dimensions as `model` does. Broadcast dimensions keep their place.
Strides strides_like(const Shape& shape, const Strides& model);
/// The same for several models: the first that tells two dimensions apart decides.
Strides strides_like(const Shape& shape, std::span<const Strides> models);

/// Whether the strides agree on every dimension that is longer than 1.
bool same_strides(const Shape& shape, const Strides& a, const Strides& b);
/// Whether they differ at most in their offsets.
inline bool same_arrangement(const Layout& a, const Layout& b) {
  return a.dtype == b.dtype && a.shape == b.shape && same_strides(a.shape, a.strides, b.strides);
}
/// Whether the elements fill one run of memory, in any order of dimensions.
bool is_dense(const Layout& layout);
/// False only if no two elements share an address.
bool may_overlap_itself(const Layout& layout);
/// For two layouts of one dtype in one storage: false only if they share no element. It tells apart those that
/// interleave, such as the columns of a matrix.
bool may_share_elements(const Layout& a, const Layout& b);
/// How many elements lie from the first to the last, both included.
int64_t extent(const Layout& layout);
/// channels_last or channels_last_3d if the channels are the innermost dimension, else contiguous_format.
MemoryFormat suggested_format(const Layout& layout);

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);
/// The strides with which `layout` is read when it is broadcast to `shape`.
Strides broadcast_strides(const Layout& layout, const Shape& shape);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace reel::detail
