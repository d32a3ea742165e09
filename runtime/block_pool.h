#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <set>

namespace reel::detail {

/// The caching allocator: best fit within large segments, which are split and merged but seldom given back.
/// On a GPU a block may be reused at once, since all work on it is queued on one stream.
class BlockPool {
 public:
  struct Block {
    std::byte* data = nullptr;
    int64_t bytes = 0;
    Block* before = nullptr;  ///< the neighbours in the segment
    Block* after = nullptr;
    bool is_free = false;
    bool is_small = false;
  };

  struct System {
    std::function<std::byte*(int64_t bytes)> allocate;  ///< null if there is no room
    std::function<void(std::byte*)> free;
    /// With more than this much unused, the pool gives back what it can before it grows.
    int64_t idle_limit = INT64_MAX;
    /// Each block is a segment of just its size and is never reused, so that a memory checker sees its bounds.
    bool is_exact = false;
  };

  static constexpr int64_t alignment = 512;

  explicit BlockPool(System system) : system_(std::move(system)) {}
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool() { release_unused(); }

  /// Null if the system has no room, even with the unused segments given back.
  Block* take(int64_t bytes);
  void give_back(Block* block);
  void release_unused();
  /// Bytes held but not handed out.
  int64_t idle_bytes();

 private:
  struct BySize {
    bool operator()(const Block* a, const Block* b) const {
      return a->bytes != b->bytes ? a->bytes < b->bytes : std::less<>()(a->data, b->data);
    }
  };
  using FreeList = std::set<Block*, BySize>;

  FreeList& free_list(bool is_small) { return is_small ? small_ : large_; }
  void list(Block* block);
  void unlist(Block* block);
  Block* grow(int64_t bytes, bool is_small);
  void release_free_segments();

  System system_;
  std::mutex mutex_;
  // Small blocks have segments of their own, so that a long-lived one cannot pin a large segment.
  FreeList small_;
  FreeList large_;
  int64_t idle_ = 0;
};

}  // namespace reel::detail
