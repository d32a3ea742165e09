#include "reel/nn/faults.h"

#include <cmath>
#include <limits>

#include "reel/compiler/expr/copy.h"

namespace reel::detail {
namespace {

std::string key_list(std::string_view kind, const std::vector<std::string>& keys) {
  std::string text;
  for (const std::string& key : keys) {
    text += text.empty() ? fmt::format("\n  {} keys: \"{}\"", kind, key) : fmt::format(", \"{}\"", key);
  }
  return text;
}

}  // namespace

bool StateFaults::expect(const std::string& key, const Shape& shape) {
  allow(key);
  if (!state_.contains(key)) {
    missing_.push_back(key);
    return false;
  }
  const Tensor& value = state_.at(key);
  if (!value.defined()) {
    add(key, "is an undefined tensor");
    return false;
  }
  // Old versions of PyTorch had no scalars, and saved one element instead.
  if (value.shape() == shape || (shape.empty() && value.shape() == Shape{1})) return true;
  add(key, fmt::format("has shape {}, but {} is needed", value.shape(), shape));
  return false;
}

double StateFaults::number(const std::string& key, double min, double max) {
  if (expect(key, {})) {
    const auto value = state_.at(key).item<double>();
    if (value >= min && value <= max) return value;
    add(key, fmt::format("is {}, outside [{}, {}]", value, min, max));
  }
  return std::numeric_limits<double>::quiet_NaN();
}

int64_t StateFaults::count(const std::string& key, int64_t min) {
  constexpr double largest = 0x1p39;  // the GPU uses the higher bits of a step count while it advances it
  const double value = number(key, static_cast<double>(min), largest);
  if (std::isnan(value)) return min;
  if (value != std::floor(value)) add(key, fmt::format("is {}, but must be a whole number", value));
  return static_cast<int64_t>(value);
}

void StateFaults::add(const std::string& key, std::string_view problem) {
  allow(key);
  problems_ += fmt::format("\n  \"{}\" {}", key, problem);
}

std::vector<std::string> StateFaults::unexpected() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : state_) {
    if (!known_.contains(key)) keys.push_back(key);
  }
  return keys;
}

void StateFaults::raise(std::string_view owner, bool strict, std::string_view advice_on_keys) const {
  const std::string keys = strict ? key_list("missing", missing_) + key_list("unexpected", unexpected()) : "";
  if (keys.empty() && problems_.empty()) return;
  const std::string advice = keys.empty() || advice_on_keys.empty() ? "" : fmt::format("\n{}", advice_on_keys);
  fail("load_state_dict", "the state does not fit this {}, and nothing was loaded:{}{}{}", owner, keys, problems_,
       advice);
}

Tensor state_number(double value) { return from_host(&value, {}, float64, Device::cpu()); }
Tensor state_count(int64_t value) { return from_host(&value, {}, int64, Device::cpu()); }

}  // namespace reel::detail
