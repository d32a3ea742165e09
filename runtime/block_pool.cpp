#include "reel/runtime/block_pool.h"

#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

constexpr int64_t mebibyte = int64_t{1} << 20;

int64_t segment_bytes(int64_t bytes) {
  if (bytes <= mebibyte) return 2 * mebibyte;
  return bytes < 10 * mebibyte ? 20 * mebibyte : round_up(bytes, 2 * mebibyte);
}

/// Joins `second` onto `first`.
void merge(BlockPool::Block* first, BlockPool::Block* second) {
  first->bytes += second->bytes;
  first->after = second->after;
  if (first->after != nullptr) first->after->before = first;
  delete second;
}

}  // namespace

BlockPool::Block* BlockPool::take(int64_t bytes) {
  Block wanted{.bytes = system_.is_exact ? bytes : round_up(bytes, alignment)};
  const bool is_small = wanted.bytes <= mebibyte;
  const std::scoped_lock lock(mutex_);
  if (system_.is_exact) release_free_segments();

  Block* block = nullptr;
  if (const auto fit = free_list(is_small).lower_bound(&wanted); fit != free_list(is_small).end()) {
    block = *fit;
    unlist(block);
  } else {
    block = grow(wanted.bytes, is_small);
    if (block == nullptr) return nullptr;
  }

  if (const int64_t spare = block->bytes - wanted.bytes; spare > (is_small ? 0 : mebibyte)) {
    auto* rest = new Block{block->data + wanted.bytes, spare, block, block->after, false, is_small};
    if (rest->after != nullptr) rest->after->before = rest;
    block->after = rest;
    block->bytes = wanted.bytes;
    list(rest);
  }
  return block;
}

void BlockPool::give_back(Block* block) {
  const std::scoped_lock lock(mutex_);
  if (Block* after = block->after; after != nullptr && after->is_free) {
    unlist(after);
    merge(block, after);
  }
  if (Block* before = block->before; before != nullptr && before->is_free) {
    unlist(before);
    merge(before, block);
    block = before;
  }
  list(block);
}

void BlockPool::release_unused() {
  const std::scoped_lock lock(mutex_);
  release_free_segments();
}

int64_t BlockPool::idle_bytes() {
  const std::scoped_lock lock(mutex_);
  return idle_;
}

void BlockPool::list(Block* block) {
  block->is_free = true;
  idle_ += block->bytes;
  free_list(block->is_small).insert(block);
}

void BlockPool::unlist(Block* block) {
  block->is_free = false;
  idle_ -= block->bytes;
  free_list(block->is_small).erase(block);
}

BlockPool::Block* BlockPool::grow(int64_t bytes, bool is_small) {
  if (idle_ > system_.idle_limit) release_free_segments();
  const int64_t size = system_.is_exact ? bytes : segment_bytes(bytes);
  std::byte* data = system_.allocate(size);
  if (data == nullptr) {
    release_free_segments();
    data = system_.allocate(size);
  }
  return data != nullptr ? new Block{.data = data, .bytes = size, .is_small = is_small} : nullptr;
}

void BlockPool::release_free_segments() {
  for (FreeList* blocks : {&small_, &large_}) {
    for (auto next = blocks->begin(); next != blocks->end();) {
      Block* block = *next++;
      if (block->before != nullptr || block->after != nullptr) continue;
      unlist(block);
      system_.free(block->data);
      delete block;
    }
  }
}

}  // namespace reel::detail
