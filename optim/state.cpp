#include "reel/optim/state.h"

#include "reel/compiler/expr/copy.h"
#include "reel/runtime/guards.h"

namespace reel::detail {
namespace {

/// Puts `fresh` in place of `kept`, with the values that it had.
void move_into(Tensor& kept, Tensor fresh) {
  if (kept.defined()) {
    copy_into(fresh, kept);
  } else {
    fill_with(fresh, 0);
  }
  kept = std::move(fresh);
}

void check_shape_kept(const Tensor& kept, const Shape& shape) {
  if (!kept.defined() || kept.shape() == shape) return;
  fail("Optimizer", "a parameter needs state {}, but has {}; change its shape with select_rows or append_rows", shape,
       kept.shape());
}

}  // namespace

Tensor& ParameterState::entry(std::string_view name) {
  for (auto& [key, tensor] : entries) {
    if (key != name) continue;
    if (tensor.defined() && tensor.impl().storage->deferral == never_computed()) tensor = Tensor();
    return tensor;
  }
  return entries.emplace_back(name, Tensor()).second;
}

const Tensor& ParameterState::like(const Tensor& parameter, std::string_view name) {
  Tensor& kept = entry(name);
  const DType dtype = math_dtype(parameter.dtype());
  const Shape& shape = parameter.shape();
  check_shape_kept(kept, shape);
  const bool suits = kept.defined() && kept.dtype() == dtype && kept.device() == parameter.device() &&
                     (kept.strides() == parameter.strides() ||
                      same_strides(shape, kept.strides(), strides_like(shape, parameter.strides())));
  if (!suits) move_into(kept, allocate_like(parameter, dtype));
  return kept;
}

const Tensor& ParameterState::shaped(const Tensor& parameter, std::string_view name, const Shape& shape) {
  if (shape == parameter.shape()) return like(parameter, name);
  Tensor& kept = entry(name);
  check_shape_kept(kept, shape);
  const DType dtype = math_dtype(parameter.dtype());
  if (!kept.defined() || kept.dtype() != dtype || kept.device() != parameter.device()) {
    move_into(kept, allocate(shape, dtype, parameter.device()));
  }
  return kept;
}

const Tensor& ParameterState::step(const Tensor& parameter) {
  Tensor& kept = entry("step");
  if (!kept.defined() || kept.device() != parameter.device()) move_into(kept, allocate({}, int64, parameter.device()));
  return kept;
}

void ParameterState::assign(const Tensor& parameter, std::string_view name, const Shape& shape, const Tensor& value) {
  if (Tensor& old = entry(name); name != "step" && old.defined() && old.shape() != shape) old = Tensor();
  const Tensor& kept = name == "step" ? step(parameter) : shaped(parameter, name, shape);
  if (share_storage(kept, value)) return;
  copy_into(kept, kept.dim() == value.dim() ? value : alias(value, {{}, {}, value.storage_offset(), value.dtype()}));
}

}  // namespace reel::detail
