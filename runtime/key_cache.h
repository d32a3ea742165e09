#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <unordered_map>
#include <utility>

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// Values by key, at most twice `generation_size` of them. When the young generation fills up, the old one is dropped;
/// a value that is used in the meantime survives.
template <class Value, size_t generation_size>
class KeyCache {
 public:
  /// Null if there is none.
  const Value* find(const Key& key) {
    const Item*& recent = recent_[hash_of(key.words) * 0x9E3779B97F4A7C15U >> (64 - recent_bits)];
    if (recent == nullptr || !Equal()(recent->first, key.words)) recent = search(key);
    return recent != nullptr ? &recent->second : nullptr;
  }

  const Value& insert(const Key& key, Value value) { return put(key, std::move(value)).second; }

  /// `make` may use the cache too.
  template <class Make>
  const Value& find_or_make(const Key& key, const Make& make) {
    const Value* found = find(key);
    return found != nullptr ? *found : insert(key, make());
  }

  [[nodiscard]] size_t size() const { return young_.size() + old_.size(); }

 private:
  using Words = std::span<const int64_t>;
  struct Hash {
    using is_transparent = void;
    size_t operator()(Words words) const { return hash_of(words); }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(Words a, Words b) const {
      // Word by word, as a key has just been written: memcmp's wide loads would wait for those stores.
      return a.size() == b.size() && std::equal(a.begin(), a.end(), b.begin(), std::equal_to<>());
    }
  };
  using Generation = std::unordered_map<std::vector<int64_t>, Value, Hash, Equal>;
  using Item = typename Generation::value_type;
  static constexpr int recent_bits = 9;

  [[gnu::noinline]] const Item* search(const Key& key) {
    const Words words(key.words);
    if (const auto found = young_.find(words); found != young_.end()) return &*found;
    const auto found = old_.find(words);
    return found != old_.end() ? &put(key, std::move(old_.extract(found).mapped())) : nullptr;
  }

  const Item& put(const Key& key, Value value) {
    if (young_.size() >= generation_size) {
      recent_.fill(nullptr);
      old_ = std::exchange(young_, {});
    }
    return *young_.insert_or_assign({key.words.begin(), key.words.end()}, std::move(value)).first;
  }

  Generation young_;
  Generation old_;
  /// Young items by hash, which is quicker than the map's division and buckets.
  std::array<const Item*, size_t{1} << recent_bits> recent_{};
};

}  // namespace reel::detail
