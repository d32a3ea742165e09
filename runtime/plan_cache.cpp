#include "reel/runtime/plan_cache.h"

namespace reel::detail {

size_t PlanCache::Hash::operator()(Words words) const { return hash_of(words); }

bool PlanCache::Equal::operator()(Words a, Words b) const {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

const std::shared_ptr<const Plan>* PlanCache::find(const Key& key) {
  const Words words(key.words);
  if (const auto found = young_.find(words); found != young_.end()) return &found->second;
  const auto found = old_.find(words);
  return found != old_.end() ? &insert(key, old_.extract(found).mapped()) : nullptr;
}

const std::shared_ptr<const Plan>& PlanCache::insert(const Key& key, std::shared_ptr<const Plan> plan) {
  if (young_.size() >= generation_size_) old_ = std::exchange(young_, {});
  return young_[{key.words.begin(), key.words.end()}] = std::move(plan);
}

}  // namespace reel::detail
