#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "reel/tensor/tensor.h"

namespace reel {

/// Tensors by name, in the order in which they were added.
class StateDict {
 public:
  using value_type = std::pair<std::string, Tensor>;
  using const_iterator = std::vector<value_type>::const_iterator;

  StateDict() = default;
  StateDict(std::initializer_list<value_type> entries);

  [[nodiscard]] bool contains(std::string_view name) const { return positions_.contains(name); }
  /// Throws an Error that names a missing key.
  [[nodiscard]] const Tensor& at(std::string_view name) const;
  /// Adds an undefined tensor if the key is new. Adding or erasing a key invalidates references and iterators.
  Tensor& operator[](std::string_view name);
  void insert_or_assign(std::string_view name, Tensor tensor) { (*this)[name] = std::move(tensor); }
  /// Returns how many entries it removed: 0 or 1.
  size_t erase(std::string_view name);

  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const_iterator begin() const { return entries_.begin(); }
  [[nodiscard]] const_iterator end() const { return entries_.end(); }

 private:
  std::vector<value_type> entries_;
  std::map<std::string, size_t, std::less<>> positions_;
};

}  // namespace reel
