#include "reel/nn/containers.h"

#include <algorithm>

namespace reel::nn {

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  if (!function_) detail::fail("Lambda", "the function is empty");
}

Tensor Sequential::forward(const Tensor& input) const {
  Tensor x = input;
  for (const Child& stage : child_slots()) {
    if (stage.forward == nullptr) {
      detail::fail("Sequential", "\"{}\" was added with child(), so it is no stage; add it with append()", stage.name);
    }
    x = stage.forward(*stage.module, x);
  }
  return x;
}

void Module::remove(std::string_view path) {
  if (path.empty()) detail::fail("Module::remove", "the path is empty: a module cannot remove itself");
  (void)get_submodule(path);
  const size_t dot = path.rfind('.');
  Module& parent = get_submodule(dot == std::string_view::npos ? "" : path.substr(0, dot));
  const auto* container = parent.as<detail::Container>();
  if (container == nullptr) {
    detail::fail("Module::remove", "{} refers to \"{}\"; only a Sequential, ModuleList or ModuleDict can lose a child",
                 parent.type_name(), path);
  }
  size_t position = 0;
  const bool is_numbered = container->renumbers() && std::ranges::all_of(parent.children_, [&](const Child& each) {
                             return each.name == std::to_string(position++);
                           });
  detail::ModuleAccess::drop_child(parent, path.substr(dot + 1), is_numbered);
}

ParameterList::ParameterList(const std::vector<Tensor>& values) {
  for (const Tensor& value : values) append(value);
}

Tensor& ParameterList::append(const Tensor& value) {
  return *values_.emplace_back(&parameter(std::to_string(size()), value));
}

Tensor& ParameterList::operator[](int64_t index) const {
  const auto count = std::ssize(values_);
  if (index < -count || index >= count) {
    detail::fail("ParameterList", "index {} is out of range for {} parameters", index, count);
  }
  return *values_[static_cast<size_t>(index < 0 ? index + count : index)];
}

Tensor Flatten::forward(const Tensor& input) const { return input.flatten(options.start_dim, options.end_dim); }

std::string Flatten::extra_repr() const {
  return fmt::format("start_dim={}, end_dim={}", options.start_dim, options.end_dim);
}

Tensor Unflatten::forward(const Tensor& input) const { return input.unflatten(dim, unflattened_size); }

std::string Unflatten::extra_repr() const { return fmt::format("dim={}, unflattened_size={}", dim, unflattened_size); }

}  // namespace reel::nn
