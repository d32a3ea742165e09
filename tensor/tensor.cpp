#include "reel/tensor/tensor.h"

#include "reel/tensor/checks.h"
#include "reel/tensor/dispatch.h"
#include "reel/tensor/observer.h"
#include "reel/tensor/raw.h"

namespace reel {
namespace {

size_t existing_dim(std::string_view op, const Tensor& tensor, int64_t dim) {
  if (tensor.dim() == 0) detail::fail(op, "a tensor of shape [] has no dimension {}", dim);
  return detail::wrap_dim(op, dim, tensor.dim());
}

}  // namespace

void Tensor::fail_undefined() { detail::fail("Tensor", "an undefined tensor was used; test for one with defined()"); }

int64_t Tensor::size(int64_t dim) const { return shape()[existing_dim("size", *this, dim)]; }
int64_t Tensor::stride(int64_t dim) const { return strides()[existing_dim("stride", *this, dim)]; }

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format != contiguous_format && dim() != (format == channels_last ? 4 : 5)) return false;
  return numel() == 0 ||
         detail::same_strides(shape(), strides(), detail::strides_for("is_contiguous", shape(), format));
}

Scalar Tensor::read_item() const {
  detail::check_defined("item", "the tensor", *this);
  if (numel() != 1) detail::fail("item", "a tensor {} has {} elements, not one", shape(), numel());
  detail::note_host_effect("item", "keep the value as a tensor, or return it from the step and read it there");
  return detail::dispatch_all(dtype(), [&]<class T>() {
    T value{};
    if (is_cuda()) {
      read_into(&value, dtype());
    } else {
      std::memcpy(static_cast<void*>(&value), detail::reads(*this).address(), sizeof(T));
    }
    return Scalar(static_cast<detail::Math<T>>(value));
  });
}

void Tensor::read_into(void* host, DType dtype) const {
  detail::note_host_effect("to_vector", "return the tensor from the step and read it there");
  auto storage = detail::borrow_storage(Device::cpu(), host, numel() * reel::element_size(dtype));
  detail::copy_into(detail::make_tensor(std::move(storage), {shape(), detail::contiguous_strides(shape()), 0, dtype}),
                    *this);
}

void* Tensor::address(std::optional<DType> dtype) const {
  if (dtype && *dtype != this->dtype()) detail::fail("data_ptr", "the tensor holds {}, not {}", this->dtype(), *dtype);
  detail::note_host_effect("data_ptr", "launch the kernel as a primitive, with its reads and writes declared");
  impl().storage->is_exposed = true;
  return detail::reads(*this).address();
}

}  // namespace reel
