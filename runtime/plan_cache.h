#pragma once

#include <memory>
#include <unordered_map>

#include "reel/runtime/plan.h"
#include "reel/runtime/primitive.h"

namespace reel::detail {

/// Plans by key, at most twice `generation_size` of them. When the young generation fills up, the old one is dropped;
/// a plan that is used in the meantime survives. A small model needs 50 for each shape of its input, and on a GPU
/// making those again takes milliseconds.
class PlanCache {
 public:
  explicit PlanCache(size_t generation_size = 16384) : generation_size_(generation_size) {}

  /// Null if there is none.
  const std::shared_ptr<const Plan>* find(const Key& key);
  const std::shared_ptr<const Plan>& insert(const Key& key, std::shared_ptr<const Plan> plan);
  [[nodiscard]] size_t size() const { return young_.size() + old_.size(); }

 private:
  using Words = std::span<const int64_t>;
  struct Hash {
    using is_transparent = void;
    size_t operator()(Words words) const;
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(Words a, Words b) const;
  };
  using Generation = std::unordered_map<std::vector<int64_t>, std::shared_ptr<const Plan>, Hash, Equal>;

  size_t generation_size_;
  Generation young_;
  Generation old_;
};

}  // namespace reel::detail
