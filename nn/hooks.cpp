#include "reel/nn/hooks.h"

#include <algorithm>

#include "reel/autograd/record.h"
#include "reel/compiler/expr/copy.h"
#include "reel/nn/slot.h"
#include "reel/runtime/guards.h"

namespace reel {
namespace detail {
namespace {

template <class Hook>
HookHandle add_hook(const char* op, nn::Module& module, std::vector<std::shared_ptr<Hook>> ModuleHooks::* list,
                    Hook hook) {
  if (!hook) fail(op, "the hook is empty");
  const std::weak_ptr<Hook> added =
      (ModuleAccess::ensure_hooks(module).*list).emplace_back(std::make_shared<Hook>(std::move(hook)));
  return HookHandle([list, added, owner = std::weak_ptr(ModuleAccess::hooks(module))] {
    const std::shared_ptr<ModuleHooks> hooks = owner.lock();
    if (hooks && std::erase((*hooks).*list, added.lock()) > 0) invalidate_recordings();
  });
}

void replace_by(const nn::Module& module, const char* what, Tensor& value, Tensor replacement) {
  if (!replacement.defined()) return;
  if (!value.defined()) fail(module.type_name(), "a hook returned a tensor, but the module's {} is none", what);
  value = std::move(replacement);
}

/// A copy of `value` whose backward pass throws, so that no use outside a call loses its gradient in silence.
Tensor resting_copy(const std::string& name, const Tensor& value) {
  const GradMode recording(true);
  const Tensor anchor = value.new_empty({0}).requires_grad_();
  return autograd::record(
      {.name = "parametrization", .inputs = {anchor}}, value.detach().clone(),
      [name](const autograd::Backward&) -> autograd::Grads {
        fail("parametrization",
             "\"{}\" was used outside a call of its module, where it has no gradient; call the module "
             "and not its forward, or use nn::parametrized()",
             name);
      });
}

void rest(ModuleHooks& hooks) {
  for (const ModuleHooks::Parametrized& each : hooks.parametrized) *each.place = each.resting;
  hooks.is_fresh = false;
}

}  // namespace

ModuleHooks& ModuleAccess::ensure_hooks(nn::Module& module) {
  invalidate_recordings();
  if (!module.hooks_) module.hooks_ = std::make_shared<ModuleHooks>();
  return *module.hooks_;
}

Tensor& ModuleAccess::set_derived(std::string_view op, nn::Module& module, std::string_view name, bool is_derived) {
  for (const auto& slot : module.slots_) {
    if (slot->name != name || !slot->is_parameter || !slot->tensor.defined()) continue;
    slot->is_derived = is_derived;
    return slot->tensor;
  }
  fail(op, "this {} has no parameter \"{}\"", module.type_name(), name);
}

void ModuleAccess::drop_child(nn::Module& parent, std::string_view name, bool renumbers) {
  invalidate_recordings();
  auto& children = parent.children_;
  for (const nn::Module::Child& child : children) parent.names_.erase(child.name);
  children.erase(std::ranges::find(children, name, &nn::Module::Child::name));
  for (size_t i = 0; i < children.size(); ++i) {
    if (renumbers) children[i].name = std::to_string(i);
    parent.names_.emplace(children[i].name, i);
  }
}

void FreshWeights::enter() {
  if (hooks_->parametrized.empty() || hooks_->is_fresh) return;
  try {
    for (const ModuleHooks::Parametrized& each : hooks_->parametrized) {
      *each.place = each.compute(*each.source);
      copy_into(each.resting, *each.place);
    }
  } catch (...) {
    rest(*hooks_);
    throw;
  }
  hooks_->is_fresh = entered_ = true;
}

void FreshWeights::leave() { rest(*hooks_); }

void refresh_parametrizations(nn::Module& module) {
  module.apply([](nn::Module& owner) {
    if (!ModuleAccess::hooks(owner)) return;
    for (ModuleHooks::Parametrized& each : ModuleAccess::hooks(owner)->parametrized) {
      const NoGrad no_grad;
      const bool was_training = each.source->is_training();
      try {
        *each.place = each.resting = resting_copy(each.name, each.compute(each.source->eval()));
      } catch (...) {
        each.source->train(was_training);
        throw;
      }
      each.source->train(was_training);
      invalidate_recordings();
    }
  });
}

// Calling a module is const, but a hook may change it.

Tensor run_pre_hooks(const nn::Module& module, Tensor input) {
  for (const auto& hook : std::vector(ModuleAccess::hooks(module)->before)) {
    replace_by(module, "first argument", input, (*hook)(const_cast<nn::Module&>(module), input));
  }
  return input;
}

Tensor run_forward_hooks(const nn::Module& module, const Tensor& input, Tensor output) {
  for (const auto& hook : std::vector(ModuleAccess::hooks(module)->after)) {
    replace_by(module, "result", output, (*hook)(const_cast<nn::Module&>(module), input, output));
  }
  return output;
}

void refuse_forward_hooks(const nn::Module& module) {
  if (ModuleAccess::hooks(module)->after.empty()) return;
  fail(module.type_name(), "a forward hook needs a forward that returns its result by value");
}

}  // namespace detail

HookHandle nn::Module::register_forward_pre_hook(ForwardPreHook hook) {
  return detail::add_hook("register_forward_pre_hook", *this, &detail::ModuleHooks::before, std::move(hook));
}

HookHandle nn::Module::register_forward_hook(ForwardHook hook) {
  return detail::add_hook("register_forward_hook", *this, &detail::ModuleHooks::after, std::move(hook));
}

}  // namespace reel
