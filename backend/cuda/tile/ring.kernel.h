#pragma once

#include "reel/backend/cuda/tile/problem.kernel.h"

// How kernels on Hopper's tensor cores get their operands: the copy engine fills a ring of stages in shared memory.
// `Machine` has the instructions. It is Hopper, or the tests' emulator.
#ifdef __CUDACC_RTC__
#define REEL_PRAGMA(words) _Pragma(#words)
#define REEL_UNROLL_BY(factor) REEL_PRAGMA(unroll factor)
#else
#define REEL_UNROLL_BY(factor)
#endif
#define REEL_ROLLED REEL_UNROLL_BY(1)

namespace reel::detail::tile {

/// 64 lines, which are the rows of one wgmma.
inline constexpr int band_bytes = 64 * line_bytes;

/// The swizzle repeats every 1024 bytes.
template <class Machine>
uint32_t aligned_shared_memory() {
  return (Machine::shared_memory() + 1023) / 1024 * 1024;
}

/// The offset of a line's byte among swizzled lines.
inline uint32_t swizzled_offset(int line, int byte) { return line * line_bytes + (byte ^ line % 8 * chunk_bytes); }

/// wgmma's description of an operand with the 128-byte swizzle. A step is 32 bytes of depth.
template <bool IsTransposed>
uint64_t descriptor(uint32_t address, int step) {
  constexpr uint64_t swizzled_in_eights = uint64_t{1} << 62 | uint64_t{8 * line_bytes / 16} << 32;
  constexpr uint32_t between_bands = IsTransposed ? band_bytes / 16 : 1;
  return swizzled_in_eights |
         ((address & 0x3ffff) / 16 + step * (IsTransposed ? line_bytes : 2) + (between_bands << 16));
}

/// A thread's position in the ring, and the two barriers of each stage.
template <class Machine, int Stages>
class Ring {
 public:
  static constexpr int barriers_bytes = 2 * Stages * 8;

  explicit Ring(uint32_t barriers) : barriers_(barriers) {}

  /// Before the block's first barrier, on one thread. Each of `loaders` threads will fill a part of every stage, and
  /// each of `readers` will give it back.
  void set_up(int loaders, int readers) const {
    for (int stage = 0; stage < Stages; ++stage) {
      Machine::set_up(filled(stage), loaders);
      Machine::set_up(emptied(stage), readers);
    }
  }

  /// It counts the bytes that are copied to the stage.
  [[nodiscard]] uint32_t filled(uint32_t stage) const { return barriers_ + 8 * stage; }
  [[nodiscard]] uint32_t emptied(uint32_t stage) const { return filled(Stages + stage); }

  /// Waits for the next stage to be free. This thread must then have `bytes` copied to it.
  uint32_t fill(uint32_t bytes) {
    Machine::wait(emptied(stage_), parity_ ^ 1);
    Machine::arrive_expecting(filled(stage_), bytes);
    return advance();
  }

  /// Waits for the next stage to be filled.
  uint32_t take() {
    Machine::wait(filled(stage_), parity_);
    return advance();
  }

  /// Passes over stages that this thread has no part in.
  void skip(uint32_t count) {
    stage_ += count;
    parity_ ^= stage_ / Stages & 1;
    stage_ %= Stages;
  }

 private:
  uint32_t advance() {
    const uint32_t passed = stage_;
    if (++stage_ == Stages) stage_ = 0, parity_ ^= 1;
    return passed;
  }

  uint32_t barriers_;
  uint32_t stage_ = 0;
  uint32_t parity_ = 0;  ///< of the rounds made
};

}  // namespace reel::detail::tile
