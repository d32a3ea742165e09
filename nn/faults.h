#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reel/tensor/state_dict.h"

namespace reel::detail {

/// Collects what is wrong with a StateDict, so that one error can name every key at fault.
class StateFaults {
 public:
  explicit StateFaults(const StateDict& state) : state_(state) {}

  /// Whether the key is there with that shape. If not, that is a fault.
  bool expect(const std::string& key, const Shape& shape);
  /// The scalar at `key`, which must lie in [min, max]. After a fault it gives NaN.
  double number(const std::string& key, double min, double max);
  /// The same for a whole number. After a fault it gives `min`.
  int64_t count(const std::string& key, int64_t min = 0);
  /// Any other fault of a key.
  void add(const std::string& key, std::string_view problem);
  /// Marks a key as known, so that it is not unexpected.
  void allow(const std::string& key) { known_[key]; }

  [[nodiscard]] const std::vector<std::string>& missing() const { return missing_; }
  /// The keys that no call above has named.
  [[nodiscard]] std::vector<std::string> unexpected() const;

  /// Throws if there are faults. Missing and unexpected keys count only if `strict`.
  void raise(std::string_view owner, bool strict = true, std::string_view advice_on_keys = {}) const;

 private:
  const StateDict& state_;
  StateDict known_;
  std::vector<std::string> missing_;
  std::string problems_;
};

/// A scalar on the CPU, for a StateDict.
Tensor state_number(double value);
Tensor state_count(int64_t value);

}  // namespace reel::detail
