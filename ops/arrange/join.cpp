// cat and stack.
#include <algorithm>

#include "reel/autograd/record.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;
using autograd::Backward;
using autograd::Grads;

namespace {

/// Checks what both ops ask of their list, and returns the dtype of the result.
DType joined_dtype(std::string_view op, const TensorList& tensors) {
  if (tensors.empty()) fail(op, "the list of tensors is empty");
  DType dtype = bool_;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) fail(op, "tensor {} is undefined", i);
    if (tensors[i].device() != tensors[0].device()) {
      fail(op, "tensor {} is on {}, but tensor 0 is on {}; move them to one device with to()", i, tensors[i].device(),
           tensors[0].device());
    }
    dtype = promote_types(dtype, tensors[i].dtype());
  }
  return dtype;
}

/// As in PyTorch, an empty vector joins tensors of any shape, so that a loop can start from one.
bool is_placeholder(const Tensor& tensor) { return tensor.dim() == 1 && tensor.numel() == 0; }

MemoryFormat common_format(const TensorList& tensors) {
  const MemoryFormat format = suggested_format(layout_of(tensors[0]));
  const auto agrees = [&](const Tensor& tensor) { return suggested_format(layout_of(tensor)) == format; };
  return std::all_of(tensors.begin(), tensors.end(), agrees) ? format : contiguous_format;
}

bool any_recorded(const TensorList& tensors) {
  return is_grad_enabled() &&
         std::any_of(tensors.begin(), tensors.end(), [](const Tensor& tensor) { return tensor.requires_grad(); });
}

}  // namespace

Tensor cat(const TensorList& tensors, int64_t dim) {
  const DType dtype = joined_dtype("cat", tensors);
  const Tensor* model = std::find_if_not(tensors.begin(), tensors.end(), is_placeholder);
  const bool all_placeholders = model == tensors.end();
  if (all_placeholders) model = tensors.begin();
  if (model->dim() == 0) fail("cat", "tensors without dimensions cannot be joined; use stack");
  const int64_t d = all_placeholders ? 0 : wrap_dim("cat", dim, model->dim());

  Shape shape = model->shape();
  Shape lengths;
  int64_t total = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    shape[d] = tensors[i].dim() == model->dim() ? tensors[i].shape()[d] : 0;
    if (tensors[i].shape() != shape && !is_placeholder(tensors[i])) {
      fail("cat", "tensor {} is {} and tensor {} is {}, but they may differ only in dimension {}", i,
           tensors[i].shape(), model - tensors.begin(), model->shape(), dim);
    }
    lengths.push_back(shape[d]);
    if (__builtin_add_overflow(total, shape[d], &total)) fail("cat", "the result would be too large");
  }
  shape[d] = total;
  check_shape("cat", shape);

  Tensor result = allocate(shape, dtype, model->device(), common_format(tensors));
  Layout place = layout_of(result);
  for (size_t i = 0; i < tensors.size(); ++i) {
    place.shape[d] = lengths[i];
    if (tensors[i].numel() > 0) copy_into(alias(result, place), tensors[i]);
    place.offset += lengths[i] * place.strides[d];
  }
  if (!any_recorded(tensors)) return result;
  return autograd::record({.name = "cat", .inputs = tensors}, std::move(result),
                          [lengths, d](const Backward& backward) {
                            Grads grads = backward.grad().split(lengths, d);
                            for (size_t i = 0; i < grads.size(); ++i) {
                              if (backward.needs_grad(i) && grads[i].numel() == 0)
                                grads[i] = grads[i].reshape(backward.input_shape(i));
                            }
                            return grads;
                          });
}

Tensor stack(const TensorList& tensors, int64_t dim) {
  const DType dtype = joined_dtype("stack", tensors);
  const Tensor& model = tensors[0];
  for (size_t i = 1; i < tensors.size(); ++i) {
    if (tensors[i].shape() != model.shape()) {
      fail("stack", "tensor {} is {}, but tensor 0 is {}", i, tensors[i].shape(), model.shape());
    }
  }
  const int64_t d = wrap_dim("stack", dim, model.dim() + 1);
  Shape shape = model.shape();
  shape.insert(shape.begin() + d, static_cast<int64_t>(tensors.size()));
  check_shape("stack", shape);

  Tensor result = allocate(shape, dtype, model.device());
  Layout place{model.shape(), result.strides(), 0, dtype};
  place.strides.erase(place.strides.begin() + d);
  for (const Tensor& tensor : tensors) {
    copy_into(alias(result, place), tensor);
    place.offset += result.strides()[d];
  }
  if (!any_recorded(tensors)) return result;
  return autograd::record({.name = "stack", .inputs = tensors}, std::move(result),
                          [d](const Backward& backward) { return Grads(backward.grad().unbind(d)); });
}

}  // namespace reel
