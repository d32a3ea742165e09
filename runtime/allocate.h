#pragma once

#include <functional>
#include <string_view>

#include "reel/tensor/layout.h"
#include "reel/tensor/tensor.h"

// Making and aliasing tensors below the tape: nothing here is recorded.
namespace reel::detail {

Ref<Storage> allocate_storage(Device device, int64_t bytes);
/// Storage over memory that someone else owns. `release`, if given, runs when the last tensor is dropped.
Ref<Storage> borrow_storage(Device device, void* data, int64_t bytes, std::function<void()> release = {});
/// A storage without memory, for one of the next two.
Ref<Storage> unallocated_storage(Device device, int64_t bytes);
/// For such a storage, or one that a deferral has left without memory.
void give_memory(Storage& storage);
/// The same, with a part of `block` as its memory.
void move_storage(Storage& storage, Ref<Storage> block, int64_t offset);
Tensor make_tensor(Ref<Storage> storage, Layout layout);

/// A new, uninitialised tensor.
Tensor allocate(const Shape& shape, DType dtype, Device device, MemoryFormat format = contiguous_format);
Tensor allocate(const Shape& shape, const Strides& strides, DType dtype, Device device);
/// Dense, with `model`'s shape, device and order of strides.
Tensor allocate_like(const Tensor& model, std::optional<DType> dtype = {});

/// Other elements of the same storage, without history.
Tensor alias(const Tensor& tensor, Layout layout);

inline const Layout& layout_of(const Tensor& tensor) { return tensor.impl().layout; }
inline bool share_storage(const Tensor& a, const Tensor& b) { return a.impl().storage == b.impl().storage; }
/// False only if `a` and `b` have no element in common.
bool may_overlap(const Tensor& a, const Tensor& b);

}  // namespace reel::detail
