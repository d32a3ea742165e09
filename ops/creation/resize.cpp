// Giving a tensor other memory, so that every handle sees it.
#include "reel/autograd/views.h"
#include "reel/compiler/expr/copy.h"
#include "reel/runtime/observer.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

void Tensor::set_data(const Tensor& data) const {
  check_defined("set_data", "the tensor", *this);
  check_defined("set_data", "data", data);
  if (!is_leaf()) fail("set_data", "an op produced this tensor {}; only a leaf can take other data", shape());
  if (requires_grad() && !data.is_complex())
    check_floating("set_data", "the data of a tensor that requires a gradient", data);
  note_host_effect("set_data", "call it between steps, or write with copy_");
  replace_data(*this, data);
}

Tensor Tensor::resize_(const Shape& shape) const {
  constexpr const char* op = "resize_";
  check_defined(op, "the tensor", *this);
  check_shape(op, shape);
  if (shape == this->shape()) return *this;
  if (requires_grad()) fail(op, "the tensor {} requires a gradient; use set_data", this->shape());
  if (!is_contiguous()) fail(op, "the tensor {} with strides {} is not contiguous", this->shape(), strides());
  note_host_effect(op, "call it between steps");
  Tensor resized = alias(*this, {shape, contiguous_strides(shape), storage_offset(), dtype()});
  if (shape.numel() > impl().storage->bytes / element_size() - storage_offset()) {
    resized = allocate(shape, dtype(), device());
    copy_into(alias(resized, {this->shape(), contiguous_strides(this->shape()), 0, dtype()}), *this);
  }
  replace_data(*this, resized);
  return *this;
}

}  // namespace reel
