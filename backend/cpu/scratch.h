#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "reel/runtime/per_thread.h"

namespace reel::detail::cpu {

/// The blocks that a thread's Scratch objects use, innermost last.
struct ScratchStack {
  std::deque<std::vector<std::byte>> blocks;
  size_t depth = 0;
};

/// Memory for one thread's share of a kernel, aligned to a cache line. The thread keeps it for its next kernel, so that
/// a step that has run once allocates no more.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count, bool is_zeroed = true) {
    if (stack_.depth == stack_.blocks.size()) stack_.blocks.emplace_back();
    std::vector<std::byte>& block = stack_.blocks[stack_.depth];
    block.resize(std::max(block.size(), static_cast<size_t>(count) * sizeof(T) + line));
    data_ = reinterpret_cast<T*>(block.data() + (line - reinterpret_cast<uintptr_t>(block.data()) % line));
    if (is_zeroed) std::fill_n(data_, count, T{});
    ++stack_.depth;
  }

  ~Scratch() {
    std::vector<std::byte>& block = stack_.blocks[--stack_.depth];
    if (block.size() > largest_kept) block = std::vector<std::byte>();
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] T* data() const { return data_; }

 private:
  static constexpr size_t line = 64;
  static constexpr size_t largest_kept = 8 << 20;

  ScratchStack& stack_ = per_thread<ScratchStack>();
  T* data_;
};

}  // namespace reel::detail::cpu
