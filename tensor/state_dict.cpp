#include "reel/tensor/state_dict.h"

namespace reel {

StateDict::StateDict(std::initializer_list<value_type> entries) {
  for (const auto& [name, tensor] : entries) insert_or_assign(name, tensor);
}

const Tensor& StateDict::at(std::string_view name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) detail::fail("StateDict", "there is no key \"{}\" among its {} keys", name, size());
  return entries_[found->second].second;
}

Tensor& StateDict::operator[](std::string_view name) {
  const auto [found, is_new] = positions_.emplace(name, entries_.size());
  if (is_new) entries_.emplace_back(found->first, Tensor());
  return entries_[found->second].second;
}

size_t StateDict::erase(std::string_view name) {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return 0;
  const size_t erased = found->second;
  positions_.erase(found);
  entries_.erase(entries_.begin() + static_cast<ptrdiff_t>(erased));
  for (auto& [key, position] : positions_) position -= position > erased ? 1 : 0;
  return 1;
}

std::vector<std::string> StateDict::keys() const {
  std::vector<std::string> names;
  names.reserve(size());
  for (const auto& [name, tensor] : entries_) names.push_back(name);
  return names;
}

}  // namespace reel
