#pragma once

#include <cstddef>
#include <cstdint>

namespace reel::detail::cpu {

/// Fetches memory that the next tile will need, a little at a time. The interpreter touches memory in bursts, between
/// which the processor's own prefetching rests; this overlaps the waiting with the arithmetic.
class Lookahead {
 public:
  /// The bytes that one step fetches. Many more at once would stall the processor.
  static constexpr int64_t step_bytes = 256;

  /// The bytes that start `distance` after `address`. They need not exist.
  void expect(const std::byte* address, int64_t distance, int64_t bytes) {
    const uintptr_t begin = reinterpret_cast<uintptr_t>(address) + distance;
    if (last_ - first_ < capacity) waiting_[last_++ % capacity] = {begin, begin + bytes};
  }

  void step(int64_t count) {
    Range range = pause();
    for (; count > 0 && range.begin < range.end; --count) step(range);
    resume(range);
  }

  struct Range {
    uintptr_t begin;
    uintptr_t end;
  };

  /// Hands out the range that is being fetched, so that a loop can keep it in registers. It is empty if none is left.
  [[gnu::always_inline]] Range pause() { return current_.begin < current_.end ? current_ : next(); }
  [[gnu::always_inline]] void resume(Range range) { current_ = range; }

  /// For such a range that is not empty.
  [[gnu::always_inline]] void step(Range& range) {
    const auto* address = reinterpret_cast<const std::byte*>(range.begin);
#pragma GCC unroll 4
    for (int64_t offset = 0; offset < step_bytes; offset += line) __builtin_prefetch(address + offset, 0, 2);
    range.begin += step_bytes;
    if (range.begin >= range.end) [[unlikely]]
      range = next();
  }

 private:
  [[gnu::always_inline]] Range next() { return first_ != last_ ? waiting_[first_++ % capacity] : Range{}; }

  static constexpr int64_t line = 64;
  static constexpr unsigned capacity = 8;

  Range current_{};
  Range waiting_[capacity];
  unsigned first_ = 0;
  unsigned last_ = 0;
};

}  // namespace reel::detail::cpu
