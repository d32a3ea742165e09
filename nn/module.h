#pragma once

#include <concepts>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "reel/tensor/state_dict.h"
#include "reel/tensor/tensor.h"

namespace reel::nn {
class Module;
}

namespace reel::detail {

struct ModuleAccess;
struct ModuleHooks;

/// Calls `module.forward(arguments...)` between its hooks.
template <class M, class... Arguments>
decltype(auto) call_module(M& module, Arguments&&... arguments);

/// Calls the `forward` of a module whose type has been erased.
using ForwardFunction = Tensor (*)(nn::Module&, const Tensor&);

/// A module given up by its owner: a temporary, or the result of std::move.
template <class M>
concept OwnedModule = std::derived_from<M, nn::Module>;

template <class M>
concept MapsTensor = requires(M& module, const Tensor& input) {
  { module.forward(input) } -> std::convertible_to<Tensor>;
};

/// Null unless M's `forward` takes one tensor and returns one.
template <class M>
constexpr ForwardFunction forward_of() {
  if constexpr (MapsTensor<M>) {
    return
        [](nn::Module& module, const Tensor& input) -> Tensor { return call_module(static_cast<M&>(module), input); };
  } else {
    return nullptr;
  }
}

}  // namespace reel::detail

namespace reel::nn {

struct ParameterOptions {
  bool requires_grad = true;
};

struct BufferOptions {
  bool persistent = true;   ///< whether it is part of state_dict()
  bool required = true;     ///< if not, a state that lacks it still loads, and it keeps its value
  bool keep_dtype = false;  ///< neither DefaultDType nor `to(dtype)` converts it: for a table that must not be rounded
};

struct WalkOptions {
  bool recurse = true;           ///< includes those of all descendants
  bool remove_duplicate = true;  ///< lists a tied tensor once, under its first name
};

struct LoadStateOptions {
  bool strict = true;  ///< makes missing and unexpected keys an error
};

struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

struct ZeroGradOptions {
  bool set_to_none = true;  ///< drops the gradients instead of filling them with zeros
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A hook gets the module's first argument, and its result or that result's `output`. If it returns a defined tensor,
/// that takes the place of the input, or of the output.
using ForwardPreHook = std::function<Tensor(Module& module, const Tensor& input)>;
using ForwardHook = std::function<Tensor(Module& module, const Tensor& input, const Tensor& output)>;

/// The base of layers and models. Derive from it, register the members, and write a `forward` of any signature:
///
///     struct Net : nn::Module {
///       nn::Linear& head = child("head", nn::Linear(8, 2));
///       Tensor& gain = parameter("gain", ones({2}));
///       Tensor forward(const Tensor& x) { return gain * head(x); }
///     };
///
/// What is registered lives on the heap, so these references stay valid when the module moves.
class Module {
 public:
  Module();
  Module(Module&& other) noexcept;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  Module& operator=(Module&&) = delete;
  virtual ~Module();

  /// Takes over `module`, and returns its new place.
  template <detail::OwnedModule M>
  M& child(std::string_view name, M&& module) {
    return static_cast<M&>(adopt(name, std::unique_ptr<Module>(new M(std::forward<M>(module))), nullptr));
  }
  /// Registers a tensor to be trained. Assigning another parameter to the result ties the two. An undefined tensor
  /// stands for an absent one, such as a bias that is switched off, and is left out of every list.
  Tensor& parameter(std::string_view name, const Tensor& value, const ParameterOptions& options = {});
  /// Registers an uninitialised parameter on the default device, with the dtype of default_dtype(). Fill it through
  /// nn::init, and the module obeys DefaultDType and SkipInit without ever holding a float32 copy.
  Tensor& empty_parameter(std::string_view name, const Shape& shape);
  /// Registers state that is not trained, such as a running mean.
  Tensor& buffer(std::string_view name, const Tensor& value, const BufferOptions& options = {});

  /// Puts `module` in place of the descendant at `path`, such as "features.3". One of the same type takes the old
  /// one's address, so references stay valid. Only a Sequential accepts one of another type.
  template <detail::OwnedModule M>
  M& replace(std::string_view path, M&& module) {
    std::unique_ptr<M> fresh(new M(std::forward<M>(module)));  // first, since `module` may be inside the old one
    Module& old = get_submodule(path);
    if (path.empty() || typeid(old) != typeid(M)) {
      return static_cast<M&>(exchange(path, std::move(fresh), detail::forward_of<M>()));
    }
    M* place = static_cast<M*>(&old);
    place->~M();
    return *new (place) M(std::move(*fresh));
  }

  /// Destroys the descendant at `path`, whose parent is a Sequential, a ModuleList or a ModuleDict. Later children that
  /// are named by their positions move up.
  void remove(std::string_view path);

  /// Hooks run, in the order of their registration, when the module is called as `module(x)` or as a stage of a
  /// Sequential. As in PyTorch, calling `forward` itself passes them by.
  HookHandle register_forward_pre_hook(ForwardPreHook hook);
  HookHandle register_forward_hook(ForwardHook hook);

  // Walks are in PyTorch's order: a module's own tensors as they were registered, then each child's.
  [[nodiscard]] std::vector<Tensor> parameters(const WalkOptions& options = {}) const;
  [[nodiscard]] NamedTensors named_parameters(const WalkOptions& options = {}) const;
  [[nodiscard]] std::vector<Tensor> buffers(const WalkOptions& options = {}) const;
  [[nodiscard]] NamedTensors named_buffers(const WalkOptions& options = {}) const;
  [[nodiscard]] std::vector<Module*> children();
  [[nodiscard]] std::vector<std::pair<std::string, Module&>> named_children();
  [[nodiscard]] std::vector<std::pair<std::string, const Module&>> named_children() const;
  /// This module, named "", and all its descendants.
  [[nodiscard]] std::vector<Module*> modules();
  [[nodiscard]] std::vector<std::pair<std::string, Module&>> named_modules();
  /// The descendant at a dotted path; "" is this module.
  [[nodiscard]] Module& get_submodule(std::string_view path);
  /// Calls `function` on every descendant, children before their parent, and last on this module.
  Module& apply(const std::function<void(Module&)>& function);

  /// This module as an M, or null if it is none.
  template <std::derived_from<Module> M>
  [[nodiscard]] M* as() {
    return dynamic_cast<M*>(this);
  }
  template <std::derived_from<Module> M>
  [[nodiscard]] const M* as() const {
    return dynamic_cast<const M*>(this);
  }

  /// The parameters and persistent buffers, a tied one under each of its names. They are detached, but share memory.
  [[nodiscard]] StateDict state_dict() const;
  /// Copies values in, converting dtype and device. If they do not fit, it names every key at fault and changes
  /// nothing. One name of a tied tensor is enough.
  IncompatibleKeys load_state_dict(const StateDict& state, const LoadStateOptions& options = {});
  /// What load_state_dict would return or throw, without loading.
  IncompatibleKeys check_state_dict(const StateDict& state, const LoadStateOptions& options = {}) const;

  Module& train(bool mode = true);
  Module& eval() { return train(false); }
  [[nodiscard]] bool is_training() const;

  // These convert parameters, gradients and buffers in place: every handle stays valid, an optimizer's too.
  Module& to(Device device);
  /// Only floating-point tensors change, and no buffer with `keep_dtype`.
  Module& to(DType dtype);
  Module& to(Device device, DType dtype);
  /// Only tensors of the format's rank change.
  Module& to(MemoryFormat format);

  void zero_grad(const ZeroGradOptions& options = {});
  Module& requires_grad_(bool required = true);

  /// How the module prints: `type_name(extra_repr)`. The name is that of the C++ type unless overridden.
  [[nodiscard]] virtual std::string type_name() const;
  /// The module's settings, such as "in_features=8, out_features=2".
  [[nodiscard]] virtual std::string extra_repr() const;

 protected:
  /// \cond
  struct Child {
    std::string name;
    std::unique_ptr<Module> module;
    detail::ForwardFunction forward;  ///< set if the parent calls this child without knowing its type
  };
  Module& adopt(std::string_view name, std::unique_ptr<Module> module, detail::ForwardFunction forward);
  [[nodiscard]] const std::vector<Child>& child_slots() const { return children_; }
  /// The child at a position, which counts from the end if it is negative.
  [[nodiscard]] Module& child_at(int64_t index) const;
  /// \endcond

 private:
  struct Slot;
  struct Walker;
  friend struct detail::ModuleAccess;

  /// Called once to() has converted the whole tree, for a module that cares where its tensors lie.
  virtual void on_converted() {}

  Module& exchange(std::string_view path, std::unique_ptr<Module> module, detail::ForwardFunction forward);
  Tensor& add_slot(Slot slot);
  void check_new_name(std::string_view op, std::string_view name) const;

  std::vector<std::unique_ptr<Slot>> slots_;
  std::vector<Child> children_;
  /// Every member's name, with its position if it is a child.
  std::map<std::string, std::optional<size_t>, std::less<>> names_;
  detail::Ref<detail::RefCounted> training_;  ///< a guarded Switch
  std::shared_ptr<detail::ModuleHooks> hooks_;
};

}  // namespace reel::nn

namespace reel::detail {

struct ModuleAccess {
  /// Null until the module gets a hook or a parametrization.
  static const std::shared_ptr<ModuleHooks>& hooks(const nn::Module& module) { return module.hooks_; }
  static ModuleHooks& ensure_hooks(nn::Module& module);
  /// Hides the parameter `name` from walks, or shows it again, and returns its place.
  static Tensor& set_derived(std::string_view op, nn::Module& module, std::string_view name, bool is_derived);
  /// With `renumbers`, the others are then named by their positions.
  static void drop_child(nn::Module& parent, std::string_view name, bool renumbers = false);
};

/// Computes a module's parametrized tensors for one call. Of nested ones, only the outermost does.
class FreshWeights {
 public:
  explicit FreshWeights(const nn::Module& module) : hooks_(ModuleAccess::hooks(module)) {
    if (hooks_) enter();
  }
  ~FreshWeights() {
    if (entered_) leave();
  }
  FreshWeights(const FreshWeights&) = delete;
  FreshWeights& operator=(const FreshWeights&) = delete;

 private:
  void enter();
  void leave();

  std::shared_ptr<ModuleHooks> hooks_;
  bool entered_ = false;
};

/// These return the input or the output that the hooks leave. An undefined one cannot be replaced.
Tensor run_pre_hooks(const nn::Module& module, Tensor input);
Tensor run_forward_hooks(const nn::Module& module, const Tensor& input, Tensor output);
void refuse_forward_hooks(const nn::Module& module);

template <class Forward>
auto call_hooked(const nn::Module& module, const Tensor& given, const Forward& forward) -> decltype(forward(given)) {
  using Result = decltype(forward(given));
  const Tensor input = run_pre_hooks(module, given);
  const FreshWeights fresh(module);
  if constexpr (std::is_same_v<std::remove_const_t<Result>, Tensor>) {
    return run_forward_hooks(module, input, forward(input));
  } else if constexpr (std::is_void_v<Result>) {
    forward(input);
    run_forward_hooks(module, input, {});
  } else if constexpr (std::is_reference_v<Result> || !std::is_move_constructible_v<Result>) {
    refuse_forward_hooks(module);
    return forward(input);
  } else {
    Result result = forward(input);
    if constexpr (requires {
                    { result.output } -> std::same_as<Tensor&>;
                  }) {
      result.output = run_forward_hooks(module, input, result.output);
    } else {
      run_forward_hooks(module, input, {});
    }
    return result;
  }
}

template <class M, class First, class... Rest>
  requires std::is_same_v<std::remove_cvref_t<First>, Tensor> && requires(M& module, const Tensor& input) {
    {
      module.forward(input, std::declval<Rest>()...)
    } -> std::same_as<decltype(module.forward(std::declval<First>(), std::declval<Rest>()...))>;
  }
decltype(auto) call_with_hooks(M& module, First&& first, Rest&&... rest) {
  return call_hooked(module, first, [&](const Tensor& input) -> decltype(auto) {
    return module.forward(input, std::forward<Rest>(rest)...);
  });
}

template <class M, class... Arguments>
decltype(auto) call_module(M& module, Arguments&&... arguments) {
  if (!ModuleAccess::hooks(module)) return module.forward(std::forward<Arguments>(arguments)...);
  if constexpr (requires { call_with_hooks(module, std::forward<Arguments>(arguments)...); }) {
    return call_with_hooks(module, std::forward<Arguments>(arguments)...);
  } else {
    return call_hooked(module, Tensor(), [&](const Tensor& /*input*/) -> decltype(auto) {
      return module.forward(std::forward<Arguments>(arguments)...);
    });
  }
}

}  // namespace reel::detail

namespace reel::nn {

/// A Module that can be called like its `forward`: `struct Net : nn::Callable<Net>`. Braces cannot pass through a
/// template, so a module whose `forward` takes an options struct declares its own operator() instead.
/// Callable runs the module's hooks; such an operator() does not.
template <class Derived>
class Callable : public Module {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) {
    return detail::call_module(static_cast<Derived&>(*this), std::forward<Arguments>(arguments)...);
  }
  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) const {
    return detail::call_module(static_cast<const Derived&>(*this), std::forward<Arguments>(arguments)...);
  }
};

/// The tree of modules, as PyTorch prints it.
[[nodiscard]] std::string to_string(const Module& module);
std::ostream& operator<<(std::ostream& stream, const Module& module);

}  // namespace reel::nn

template <std::derived_from<reel::nn::Module> M>
struct fmt::formatter<M> : reel::detail::TextFormatter<reel::nn::Module> {};
