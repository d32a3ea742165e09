#include "reel/runtime/allocate.h"

namespace reel::detail {

Tensor make_tensor(Ref<Storage> storage, Layout layout) {
  return Tensor(Ref(new TensorImpl(std::move(storage), std::move(layout))));
}

Tensor allocate(const Shape& shape, const Strides& strides, DType dtype, Device device) {
  check_shape("allocate", shape);
  // Filling the layout where it stays saves moving it.
  Ref<TensorImpl> impl(new TensorImpl({}, {.dtype = dtype}));
  impl->layout.shape = shape;
  impl->layout.strides = strides;
  impl->storage = allocate_storage(device, extent(impl->layout) * element_size(dtype));
  return Tensor(std::move(impl));
}

Tensor allocate(const Shape& shape, DType dtype, Device device, MemoryFormat format) {
  check_shape("allocate", shape);
  return allocate(shape, strides_for("allocate", shape, format), dtype, device);
}

Tensor allocate_like(const Tensor& model, std::optional<DType> dtype) {
  const Layout& layout = layout_of(model);
  return allocate(layout.shape, is_dense(layout) ? layout.strides : strides_like(layout.shape, layout.strides),
                  dtype.value_or(layout.dtype), model.device());
}

Tensor alias(const Tensor& tensor, Layout layout) {
  return Tensor(Ref(new TensorImpl(tensor.impl().storage, std::move(layout))));
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  // Two storages can borrow the same memory, but none can borrow memory that is deferred.
  if (!share_storage(a, b) && (a.impl().storage->data == nullptr || b.impl().storage->data == nullptr)) return false;
  const auto begin = [](const Tensor& tensor) {
    return reinterpret_cast<uintptr_t>(tensor.impl().storage->data) + tensor.storage_offset() * tensor.element_size();
  };
  const auto end = [&](const Tensor& tensor) {
    return begin(tensor) + extent(layout_of(tensor)) * tensor.element_size();
  };
  return a.device() == b.device() && begin(a) < end(b) && begin(b) < end(a) && a.numel() > 0 && b.numel() > 0;
}

}  // namespace reel::detail
