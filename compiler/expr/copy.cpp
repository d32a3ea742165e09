#include "reel/compiler/expr/copy.h"

#include "reel/compiler/expr/formula.h"
#include "reel/runtime/observer.h"
#include "reel/runtime/transfer.h"

namespace reel::detail {
namespace {

void launch_transfer(const Tensor& target, const Tensor& source) {
  const Operand operands[] = {reads(source), writes(target)};
  launch(
      {Transfer(source.device(), target.device()), operands, {}, target.is_cuda() ? target.device() : source.device()});
}

void transfer(const Tensor& target, const Tensor& source) {
  if (!target.is_cuda()) note_host_effect("a copy to the CPU", "return the tensor from the step and copy it there");
  if (source.is_cuda() || !is_recording()) return launch_transfer(target, source);
  // A replay makes its uploads before it launches the graph, so each needs memory that nothing else in the step uses.
  const Tensor staged = allocate_like(target);
  launch_transfer(staged, source);
  copy_into(target, staged);
}

/// Converting and rearranging happen on the GPU's side.
void copy_between_devices(const Tensor& target, const Tensor& source) {
  if (same_arrangement(layout_of(target), layout_of(source)) && is_dense(layout_of(target))) {
    transfer(target, source);
  } else if (target.is_cuda()) {
    const Tensor dense = is_dense(layout_of(source)) ? source : packed(source);
    const Tensor staged = allocate(dense.shape(), dense.strides(), dense.dtype(), target.device());
    copy_into(staged, dense);
    copy_into(target, staged);
  } else {
    const Tensor dense = is_dense(layout_of(target)) ? target : allocate_like(target);
    const Tensor staged = allocate(dense.shape(), dense.strides(), dense.dtype(), source.device());
    copy_into(staged, source);
    transfer(dense, staged);
    if (!dense.is_same(target)) copy_into(target, dense);
  }
}

}  // namespace

void copy_into(const Tensor& target, const Tensor& source) {
  static const Formula copy("copy", [](Value x) { return x; });
  if (!broadcasts_to(source.shape(), target.shape())) {
    fail("copy_", "the source {} does not broadcast to the target {}", source.shape(), target.shape());
  }
  if (target.numel() == 0) return;
  if (target.device() == source.device() || (source.dim() == 0 && !source.is_cuda())) {
    evaluate_into({target}, copy, {Input::exact(source)}, {.dtype = source.dtype()});
  } else {
    copy_between_devices(target, source);
  }
}

void fill_with(const Tensor& target, Scalar value) {
  static const Formula fill("fill", [](Value x) { return x; });
  evaluate_into({target}, fill, {value}, {.dtype = target.dtype()});
}

Tensor packed(const Tensor& tensor, MemoryFormat format) {
  if (tensor.is_contiguous(format)) return tensor;
  Tensor copy = allocate(tensor.shape(), tensor.dtype(), tensor.device(), format);
  copy_into(copy, tensor);
  return copy;
}

Tensor from_host(const void* host, const Shape& shape, DType dtype, Device device) {
  // The values get a storage of their own first, which a captured step only reads, so that a replay finds them again.
  Tensor values = allocate(shape, dtype, Device::cpu());
  if (values.numel() > 0) std::memcpy(writes(values).address(), host, values.nbytes());
  if (device.is_cpu() && !is_recording()) return values;
  Tensor tensor = allocate(shape, dtype, device);
  copy_into(tensor, values);
  return tensor;
}

}  // namespace reel::detail
