#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "reel/nn/module.h"

namespace reel::nn {

/// A function of one tensor as a module. Tensors that it captures are not registered.
class Lambda : public Callable<Lambda> {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function);
  Tensor forward(const Tensor& input) const { return function_(input); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

}  // namespace reel::nn

namespace reel::detail {

template <class F>
concept TensorMap =
    !std::derived_from<std::remove_cvref_t<F>, nn::Module> && std::is_invocable_r_v<Tensor, F&, const Tensor&>;

template <class T>
concept SequentialStage = (OwnedModule<T> && MapsTensor<T>) || TensorMap<T>;

template <class Stage>
using ModuleOf = std::conditional_t<TensorMap<Stage>, nn::Lambda, Stage>;

/// Steps through a container's children as references to T.
template <class T, class Slot>
class ChildIterator {
 public:
  using iterator_category = std::forward_iterator_tag;
  using value_type = std::remove_const_t<T>;
  using difference_type = std::ptrdiff_t;
  using pointer = T*;
  using reference = T&;

  ChildIterator() = default;
  explicit ChildIterator(const Slot* slot) : slot_(slot) {}

  T& operator*() const { return static_cast<T&>(*slot_->module); }
  T* operator->() const { return &**this; }
  ChildIterator& operator++() {
    ++slot_;
    return *this;
  }
  ChildIterator operator++(int) { return ChildIterator(slot_++); }
  friend bool operator==(ChildIterator, ChildIterator) = default;

 private:
  const Slot* slot_ = nullptr;
};

/// A module that keeps no references to its children, so that they can be removed.
class Container : public nn::Module {
 public:
  /// Whether names that are positions must stay so.
  [[nodiscard]] virtual bool renumbers() const { return true; }
};

/// A module that is a list of children, each of them a T.
template <class T>
class ModuleRow : public Container {
 public:
  using iterator = ChildIterator<T, Child>;
  using const_iterator = ChildIterator<const T, Child>;

  [[nodiscard]] size_t size() const { return child_slots().size(); }
  [[nodiscard]] bool empty() const { return child_slots().empty(); }
  /// A negative index counts from the end.
  [[nodiscard]] T& operator[](int64_t index) { return static_cast<T&>(child_at(index)); }
  [[nodiscard]] const T& operator[](int64_t index) const { return static_cast<const T&>(child_at(index)); }
  [[nodiscard]] iterator begin() { return iterator(child_slots().data()); }
  [[nodiscard]] iterator end() { return iterator(child_slots().data() + size()); }
  [[nodiscard]] const_iterator begin() const { return const_iterator(child_slots().data()); }
  [[nodiscard]] const_iterator end() const { return const_iterator(child_slots().data() + size()); }

 private:
  using Module::child;  // only append() keeps the list's invariants
};

}  // namespace reel::detail

namespace reel::nn {

/// Passes a tensor through its stages in turn. A stage is any module whose `forward` maps a tensor to a tensor, or such
/// a function. Write `Sequential{...}` with braces: only they fix the order in which the stages draw random weights.
/// `Sequential{inner}` with a lone Sequential moves that one; nest it with append().
class Sequential : public detail::ModuleRow<Module> {
 public:
  Sequential() = default;
  template <detail::SequentialStage... Stages>
    requires(sizeof...(Stages) > 1 || (!std::derived_from<std::remove_cvref_t<Stages>, Sequential> && ...))
  explicit(sizeof...(Stages) == 1) Sequential(Stages&&... stages) {
    (append(std::forward<Stages>(stages)), ...);
  }

  /// Adds a stage, named by its position, and returns the module that it has become.
  template <detail::SequentialStage Stage>
  detail::ModuleOf<Stage>& append(Stage&& stage) {
    return append(std::to_string(size()), std::forward<Stage>(stage));
  }
  template <detail::SequentialStage Stage>
  detail::ModuleOf<Stage>& append(std::string_view name, Stage&& stage) {
    using M = detail::ModuleOf<Stage>;
    return static_cast<M&>(
        adopt(name, std::unique_ptr<Module>(new M(std::forward<Stage>(stage))), detail::forward_of<M>()));
  }

  using Module::replace;
  template <detail::TensorMap Function>
  Lambda& replace(std::string_view path, Function&& function) {
    return replace(path, Lambda(std::forward<Function>(function)));
  }

  using ModuleRow::operator[];
  [[nodiscard]] Module& operator[](std::string_view name) { return get_submodule(name); }

  Tensor forward(const Tensor& input) const;
  Tensor operator()(const Tensor& input) const { return detail::call_module(*this, input); }
};

/// Modules of one type, or derived from it, named by their positions.
template <std::derived_from<Module> T = Module>
class ModuleList : public detail::ModuleRow<T> {
 public:
  ModuleList() = default;
  template <std::derived_from<T>... Ms>
    requires(sizeof...(Ms) > 1 || (!std::same_as<Ms, ModuleList> && ...))
  explicit(sizeof...(Ms) == 1) ModuleList(Ms&&... modules) {
    (append(std::forward<Ms>(modules)), ...);
  }

  template <std::derived_from<T> M>
  M& append(M&& module) {
    return static_cast<Module&>(*this).child(std::to_string(this->size()), std::forward<M>(module));
  }

  [[nodiscard]] std::string type_name() const override { return "ModuleList"; }
};

/// Modules of one type, or derived from it, under names of your choice and in the order of their insertion.
template <std::derived_from<Module> T = Module>
class ModuleDict : public detail::ModuleRow<T> {
 public:
  template <std::derived_from<T> M>
  M& insert(std::string_view name, M&& module) {
    return static_cast<Module&>(*this).child(name, std::forward<M>(module));
  }

  [[nodiscard]] T& operator[](std::string_view name) { return static_cast<T&>(this->child_at(position(name))); }
  [[nodiscard]] const T& operator[](std::string_view name) const {
    return static_cast<const T&>(this->child_at(position(name)));
  }
  [[nodiscard]] bool contains(std::string_view name) const { return find(name) >= 0; }
  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> names;
    for (const auto& slot : this->child_slots()) names.push_back(slot.name);
    return names;
  }

  [[nodiscard]] std::string type_name() const override { return "ModuleDict"; }

 private:
  [[nodiscard]] bool renumbers() const override { return false; }
  [[nodiscard]] int64_t find(std::string_view name) const {
    auto index = static_cast<int64_t>(this->size()) - 1;
    while (index >= 0 && this->child_slots()[static_cast<size_t>(index)].name != name) --index;
    return index;
  }
  [[nodiscard]] int64_t position(std::string_view name) const {
    if (!contains(name)) detail::fail("ModuleDict", "there is no module \"{}\"", name);
    return find(name);
  }
};

/// Parameters named by their positions.
class ParameterList : public Module {
 public:
  ParameterList() = default;
  explicit ParameterList(const std::vector<Tensor>& values);

  Tensor& append(const Tensor& value);
  [[nodiscard]] size_t size() const { return values_.size(); }
  /// A negative index counts from the end.
  [[nodiscard]] Tensor& operator[](int64_t index) const;

 private:
  std::vector<Tensor*> values_;
};

/// Returns its input.
class Identity : public Callable<Identity> {
 public:
  [[nodiscard]] Tensor forward(const Tensor& input) const { return input; }
};

struct FlattenOptions {
  int64_t start_dim = 1;
  int64_t end_dim = -1;
};

/// Merges a range of dimensions: by default all but the first.
class Flatten : public Callable<Flatten> {
 public:
  explicit Flatten(const FlattenOptions& settings = {}) : options(settings) {}
  [[nodiscard]] Tensor forward(const Tensor& input) const;
  [[nodiscard]] std::string extra_repr() const override;

  FlattenOptions options;
};

/// Splits one dimension into several, of which one may be -1.
class Unflatten : public Callable<Unflatten> {
 public:
  Unflatten(int64_t dimension, Shape sizes) : dim(dimension), unflattened_size(std::move(sizes)) {}
  [[nodiscard]] Tensor forward(const Tensor& input) const;
  [[nodiscard]] std::string extra_repr() const override;

  int64_t dim;
  Shape unflattened_size;
};

}  // namespace reel::nn
