// Copies between dtypes, devices and layouts, and writes that replace all of a tensor.
#include "reel/compiler/expr/copy.h"

#include "reel/autograd/copy_backward.h"
#include "reel/autograd/views.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/creation/factory.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;
using autograd::Backward;
using autograd::Grads;

namespace {

Tensor copied(std::string_view op, const Tensor& source, Tensor result) {
  copy_into(result, source);
  if (!is_differentiable(result.dtype()) || !is_recorded({source})) return result;
  return autograd::record({.name = op, .inputs = {source}}, std::move(result), CopyBackward());
}

Tensor in_format(std::string_view op, const Tensor& tensor, MemoryFormat format) {
  check_defined(op, "the tensor", tensor);
  if (tensor.is_contiguous(format)) return tensor;
  return copied(op, tensor, uninitialized_like(op, tensor, {.memory_format = format}));
}

/// The gradient of values that were overwritten. A view's is left undefined, which counts as zeros and spares its base
/// a pass: the base's own gradient goes through the write.
Tensor overwritten_gradient(const Backward& backward, bool is_view) {
  return is_view ? Tensor() : zeros_like(backward.grad());
}

Tensor overwritten(std::string_view op, const Tensor& target, Scalar value) {
  check_defined(op, "the tensor", target);
  check_fits(op, value, target.dtype());
  check_writable(op, target, false);
  fill_with(target, value);
  if (is_recorded({target})) {
    record_in_place({.name = op, .inputs = {target}}, target,
                    [is_view = static_cast<bool>(target.impl().base)](const Backward& backward) {
                      return Grads{overwritten_gradient(backward, is_view)};
                    });
  }
  return target;
}

const Tensor& not_gathered(std::string_view op, const Tensor& temporary) {
  if (temporary.defined() && temporary.impl().gathered) {
    fail(op, "indexing with tensors or masks makes a copy, so this write would be lost; use index_put_");
  }
  return temporary;
}

}  // namespace

Tensor clone(const Tensor& input) { return copied("clone", input, uninitialized_like("clone", input, {})); }
Tensor Tensor::clone() const { return reel::clone(*this); }

Tensor Tensor::to(Device device, DType dtype) const {
  check_defined("to", "the tensor", *this);
  if (device == this->device() && dtype == this->dtype()) return *this;
  return copied("to", *this, uninitialized_like("to", *this, {.dtype = dtype, .device = device}));
}

Tensor Tensor::to(DType dtype) const {
  check_defined("to", "the tensor", *this);
  return to(device(), dtype);
}
Tensor Tensor::to(Device device) const {
  check_defined("to", "the tensor", *this);
  return to(device, dtype());
}
Tensor Tensor::to(MemoryFormat format) const { return in_format("to", *this, format); }
Tensor Tensor::cpu() const {
  check_defined("cpu", "the tensor", *this);
  return to(Device::cpu());
}
Tensor Tensor::cuda() const {
  check_defined("cuda", "the tensor", *this);
  return is_cuda() ? *this : to(Device::cuda());
}
Tensor Tensor::type_as(const Tensor& other) const {
  check_defined("type_as", "the tensor", *this);
  check_defined("type_as", "other", other);
  return to(other.device(), other.dtype());
}

Tensor Tensor::contiguous(MemoryFormat format) const { return in_format("contiguous", *this, format); }

Tensor Tensor::copy_(const Tensor& source) const& {
  check_defined("copy_", "the tensor", *this);
  check_defined("copy_", "source", source);
  if (!broadcasts_to(source.shape(), shape())) {
    fail("copy_", "source {} does not broadcast to the target's shape {}", source.shape(), shape());
  }
  const bool differentiable = is_differentiable(dtype());
  check_writable("copy_", *this, differentiable && source.requires_grad());
  copy_into(*this, source);
  if (differentiable && is_recorded({source, *this})) {
    record_in_place({.name = "copy_", .inputs = {source, *this}}, *this,
                    [is_view = static_cast<bool>(impl().base)](const Backward& backward) {
                      return Grads{backward.grad(),
                                   backward.needs_grad(1) ? overwritten_gradient(backward, is_view) : Tensor()};
                    });
  }
  return *this;
}

Tensor Tensor::fill_(Scalar value) const& { return overwritten("fill_", *this, value); }
Tensor Tensor::zero_() const& { return overwritten("zero_", *this, 0); }

Tensor Tensor::copy_(const Tensor& source) const&& { return not_gathered("copy_", *this).copy_(source); }
Tensor Tensor::fill_(Scalar value) const&& { return not_gathered("fill_", *this).fill_(value); }
Tensor Tensor::zero_() const&& { return not_gathered("zero_", *this).zero_(); }

}  // namespace reel
