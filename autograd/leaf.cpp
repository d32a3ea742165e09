#include <algorithm>

#include "reel/autograd/apply.h"
#include "reel/autograd/copy_backward.h"
#include "reel/autograd/node.h"
#include "reel/autograd/views.h"
#include "reel/compiler/expr/copy.h"
#include "reel/runtime/guards.h"
#include "reel/tensor/checks.h"

// Leaves and their gradients, and Tensor's methods that concern the tape.
namespace reel {
namespace detail {
namespace {

/// Held by the tensor alone. Under create_graph a gradient's history leads back to its Leaf; this ends that cycle.
struct GradientOwner final : RefCounted {
  ~GradientOwner() override {
    leaf->is_collecting = false;
    leaf->gradient = Tensor();
  }

  Ref<Leaf> leaf = make_ref<Leaf>();
};

/// The tensor's Leaf, created on first use and updated to its present shape, dtype and device.
Leaf& holder_for(const Tensor& tensor) {
  if (!tensor.impl().gradient) tensor.impl().gradient = new GradientOwner;
  Leaf& leaf = *gradient_holder(tensor.impl());
  leaf.form = Form(tensor);
  leaf.strides = is_dense(layout_of(tensor)) ? tensor.strides() : contiguous_strides(tensor.shape());
  return leaf;
}

/// The leaf's gradient, for reading or for replacing.
Tensor& gradient_in(Leaf& leaf, Access access) {
  notify(&Observer::on_gradient, leaf, access == Access::write);
  return leaf.gradient;
}

bool fits(const Tensor& tensor, const Leaf& leaf) {
  return tensor.dtype() == leaf.form.dtype && tensor.device() == leaf.form.device &&
         same_strides(leaf.form.shape, tensor.strides(), leaf.strides);
}

Tensor fitted_copy(const Tensor& tensor, const Leaf& leaf) {
  Tensor copy = allocate(leaf.form.shape, leaf.strides, leaf.form.dtype, leaf.form.device);
  copy_into(copy, tensor);
  return autograd::record({.name = "clone", .inputs = {tensor}}, std::move(copy), CopyBackward());
}

TapeNode& node_requiring_grad(std::string_view op, const Tensor& tensor) {
  check_defined(op, "the tensor", tensor);
  if (!tensor.requires_grad()) fail(op, "the tensor {} does not require a gradient", tensor.shape());
  return *node_of(edge_of(tensor));
}

}  // namespace

Leaf* gradient_holder(const TensorImpl& impl) {
  return impl.gradient ? static_cast<GradientOwner&>(*impl.gradient).leaf.get() : nullptr;
}

void Leaf::accumulate(Tensor addend) {
  if (!is_collecting) return;
  if (!gradient_in(*this, Access::read).defined()) {
    const bool takes_over = is_spare(addend) && fits(addend, *this);
    gradient = takes_over ? alias(addend, {form.shape, strides, addend.storage_offset(), form.dtype})
                          : fitted_copy(addend, *this);
    return;
  }
  if (addend.device() != form.device) addend = converted(addend, form.dtype, form.device);
  if (is_grad_enabled() || gradient.requires_grad() || may_overlap_itself(layout_of(gradient))) {
    gradient = fitted_copy(sum_of_two(gradient, addend), *this);
  } else {
    add_into(gradient, addend);
  }
}

void replace_data(const Tensor& tensor, const Tensor& data) {
  if (!tensor.is_leaf())
    fail("to", "only a leaf can be converted in place, but an op produced this tensor {}", tensor.shape());
  if (tensor.requires_grad() && !data.is_complex())
    check_floating("to", "the new value of a tensor that requires a gradient", data);
  invalidate_recordings();
  TensorImpl& impl = tensor.impl();
  impl.storage = data.impl().storage;
  impl.layout = layout_of(data);
  impl.base = {};
  impl.untracked = false;
  ++impl.history;
  if (!impl.gradient) return;
  Leaf& leaf = holder_for(tensor);
  if (leaf.gradient.defined() && leaf.gradient.shape() != leaf.form.shape) leaf.gradient = Tensor();
  const NoGrad no_grad;
  if (leaf.gradient.defined() && !fits(leaf.gradient, leaf)) leaf.gradient = fitted_copy(leaf.gradient, leaf);
}

}  // namespace detail

bool Tensor::requires_grad() const { return static_cast<bool>(detail::edge_of(*this).node); }

bool Tensor::is_leaf() const { return !requires_grad() || detail::node_of(impl().edge)->is_leaf; }

Tensor Tensor::requires_grad_(bool required) const {
  detail::check_defined("requires_grad_", "the tensor", *this);
  if (required == requires_grad()) return *this;
  if (!is_leaf())
    detail::fail("requires_grad_", "an op produced this tensor {}; use detach() to leave its history behind", shape());
  if (!is_complex()) detail::check_floating("requires_grad_", "a tensor that requires a gradient", *this);
  detail::Leaf& leaf = detail::holder_for(*this);
  leaf.is_collecting = required;
  impl().base = {};
  impl().untracked = false;
  detail::set_edge(impl(), {required ? &leaf : nullptr});
  return *this;
}

Tensor Tensor::grad() const {
  detail::check_defined("grad", "the tensor", *this);
  detail::Leaf* holder = detail::gradient_holder(impl());
  return holder != nullptr ? detail::gradient_in(*holder, detail::Access::read) : Tensor();
}

void Tensor::set_grad(const Tensor& gradient) const {
  detail::check_defined("set_grad", "the tensor", *this);
  if (!gradient.defined()) {
    if (detail::Leaf* holder = detail::gradient_holder(impl()))
      detail::gradient_in(*holder, detail::Access::write) = Tensor();
    return;
  }
  if (is_same(gradient)) detail::fail("set_grad", "a tensor cannot be its own gradient");
  detail::check_shape_is("set_grad", "the gradient", gradient, shape());
  detail::check_same_dtype("set_grad", {{"the tensor", *this}, {"the gradient", gradient}});
  detail::check_same_device("set_grad", {{"the tensor", *this}, {"the gradient", gradient}});
  detail::gradient_in(detail::holder_for(*this), detail::Access::write) = gradient;
}

Tensor Tensor::detach() const {
  detail::check_defined("detach", "the tensor", *this);
  return detail::alias(*this, impl().layout);
}

Tensor Tensor::detach_() const {
  detail::check_defined("detach_", "the tensor", *this);
  if (is_leaf()) return requires_grad_(false);
  if (impl().base) detail::fail("detach_", "a view cannot leave its base's history; use detach()");
  detail::set_edge(impl(), {});
  return *this;
}

void Tensor::retain_grad() const {
  detail::TapeNode& node = detail::node_requiring_grad("retain_grad", *this);
  detail::Leaf& holder = detail::holder_for(*this);
  const auto retains = [&](const detail::Hook& hook) { return hook.retainer.get() == &holder; };
  if (node.is_leaf || std::any_of(node.hooks.begin(), node.hooks.end(), retains)) return;
  holder.is_collecting = true;
  node.hooks.push_back({.output = impl().edge.output, .retainer = &holder});
}

HookHandle Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  detail::TapeNode& node = detail::node_requiring_grad("register_hook", *this);
  // A recording replays only the hooks that existed when it was made.
  const bool is_lasting = node.is_leaf && !detail::is_recording();
  if (is_lasting) detail::invalidate_recordings();
  std::erase_if(node.hooks, [](const detail::Hook& other) { return other.function && !*other.function; });
  auto function = std::make_shared<decltype(hook)>(std::move(hook));
  node.hooks.push_back({.output = impl().edge.output, .function = function});
  return HookHandle([weak = std::weak_ptr(function), is_lasting] {
    if (is_lasting) detail::invalidate_recordings();
    if (const auto alive = weak.lock()) *alive = nullptr;
  });
}

}  // namespace reel
