#include "parity/parity.h"

namespace reel::parity {
namespace {

template <class T>
const T& as(const Args::Value& value, const std::string& name) {
  if (!std::holds_alternative<T>(value))
    throw std::runtime_error("argument " + name + " is missing or of another kind");
  return std::get<T>(value);
}

}  // namespace

const Args::Value& Args::find(const std::string& name) {
  static const Value missing;
  read_[name] = true;
  const auto found = values_.find(name);
  return found != values_.end() ? found->second : missing;
}

bool Args::has(const std::string& name) { return !std::holds_alternative<std::monostate>(find(name)); }
bool Args::is_null(const std::string& name) { return !has(name) && values_.contains(name); }
bool Args::is_tensor(const std::string& name) { return std::holds_alternative<Tensor>(find(name)); }
bool Args::is_text(const std::string& name) { return std::holds_alternative<std::string>(find(name)); }
bool Args::is_list(const std::string& name) {
  return std::holds_alternative<Numbers>(find(name)) || std::holds_alternative<std::vector<Tensor>>(find(name));
}

Tensor Args::tensor(const std::string& name) { return has(name) ? as<Tensor>(find(name), name) : Tensor(); }

std::vector<Tensor> Args::tensors(const std::string& name) {
  if (const auto* list = std::get_if<Numbers>(&find(name)); list != nullptr && list->empty()) return {};
  return as<std::vector<Tensor>>(find(name), name);
}

TensorOrScalar Args::tensor_or_scalar(const std::string& name) {
  return is_tensor(name) ? TensorOrScalar(as<Tensor>(find(name), name)) : TensorOrScalar(scalar(name));
}

Scalar Args::scalar(const std::string& name, std::optional<Scalar> fallback) {
  return !has(name) && fallback ? *fallback : as<Scalar>(find(name), name);
}

int64_t Args::integer(const std::string& name, std::optional<int64_t> fallback) {
  return !has(name) && fallback ? *fallback : scalar(name).to<int64_t>();
}

double Args::real(const std::string& name, std::optional<double> fallback) {
  return !has(name) && fallback ? *fallback : scalar(name).to<double>();
}

std::optional<int64_t> Args::integer_if_given(const std::string& name) {
  return has(name) ? std::optional(integer(name)) : std::nullopt;
}

std::optional<double> Args::real_if_given(const std::string& name) {
  return has(name) ? std::optional(real(name)) : std::nullopt;
}

bool Args::flag(const std::string& name, bool fallback) { return scalar(name, fallback).to<bool>(); }

std::string Args::text(const std::string& name, const std::string& fallback) {
  return has(name) ? as<std::string>(find(name), name) : fallback;
}

Shape Args::integers(const std::string& name, const Shape& fallback) {
  if (!has(name)) return fallback;
  Shape values;
  for (const std::optional<Scalar>& number : numbers(name)) values.push_back(number.value().to<int64_t>());
  return values;
}

Args::Numbers Args::numbers(const std::string& name) {
  if (!has(name)) return {};
  return is_list(name) ? as<Numbers>(find(name), name) : Numbers{scalar(name)};
}

std::vector<std::string> Args::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : values_) {
    if (!read_.contains(name) && !std::holds_alternative<std::monostate>(value)) names.push_back(name);
  }
  return names;
}

}  // namespace reel::parity
