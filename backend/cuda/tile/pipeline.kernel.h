#pragma once

#include "reel/backend/cuda/tile/ring.kernel.h"
#include "reel/tensor/half.kernel.h"

// What the two products share. The first warpgroup has the copy engine fill the ring, and the other two multiply from
// it.
//
//   Setup   Element, shape, is_convolution, is_b_transposed, and multiply(sums, a, b)
namespace reel::detail::tile {

/// Where the patch of a pixel starts, padding included.
struct Corner {
  int x;
  int y;
  int image;

  static Corner of(const Problem& problem, uint32_t pixel) {
    const Slide& across = problem.across;
    const Slide& down = problem.down;
    const uint32_t line = pixel / across.outputs;
    return {static_cast<int>(pixel % across.outputs) * across.stride - across.padding,
            static_cast<int>(line % down.outputs) * down.stride - down.padding, static_cast<int>(line / down.outputs)};
  }
};

/// How far a tap lies from the corner of its patch.
struct TapOffset {
  int across;
  int down;

  static TapOffset of(const Problem& problem, int tap) {
    return {tap % problem.across.taps * problem.across.dilation, tap / problem.across.taps * problem.down.dilation};
  }
};

/// Where the copies of one stage go, and the barrier that counts their bytes.
struct Filling {
  uint32_t a;
  uint32_t b;
  uint32_t barrier;
};

template <class Machine, class Setup>
class Pipeline {
 public:
  static constexpr TileShape shape = Setup::shape;
  static constexpr int stages = shape.stages(Setup::is_b_transposed);
  static constexpr int stage_bytes = shape.stage_bytes(Setup::is_b_transposed);

  /// A thread has two neighbouring columns of every eight, in rows lane / 4 and lane / 4 + 8 of its warp's 16.
  using Sums = float[shape.bands][shape.columns / 2];

  void set_up(int loaders) const { ring_.set_up(loaders, (shape.takes_turns ? 4 : 8) * (shape.is_paired() ? 2 : 1)); }

  /// Where the shared memory that follows the operands starts.
  [[nodiscard]] uint32_t pieces() const { return stage_at(stages) + shape.kept_bytes; }
  /// A barrier that the ring does not use.
  [[nodiscard]] uint32_t spare_barrier(int number) const { return barriers() + ring_.barriers_bytes + 8 * number; }

  Filling fill(uint32_t bytes) {
    const uint32_t stage = ring_.fill(bytes);
    return {stage_at(stage), next_b(stage), ring_.filled(stage)};
  }

  /// Starts the products of the next stage, and gives back the stage before, whose products have then ended.
  template <int Steps>
  void multiply(Sums& sums, int first_band) {
    const uint32_t stage = ring_.take();
    const uint32_t a = stage_at(stage) + first_band * band_bytes;
    const uint32_t b = next_b(stage);
    Machine::begin_products();
    REEL_UNROLL
    for (int step = 0; step < Steps; ++step) {
      REEL_UNROLL
      for (int band = 0; band < shape.bands; ++band)
        Setup::multiply(sums[band], descriptor<shape.splits_depth>(a + band * band_bytes, step),
                        descriptor<Setup::is_b_transposed>(b, step));
    }
    Machine::commit_products();
    Machine::template await_products<1>();
    release();
    held_ = static_cast<int>(stage);
  }

  /// Waits for all products, after which the sums may be read.
  void finish(Sums& sums) {
    Machine::template await_products<0>();
    fence(sums);
    release();
    held_ = -1;
    kept_stages_ = 0;
  }

  /// Passes over the stages that the other warpgroup takes.
  void skip(uint32_t count) { ring_.skip(count); }

  static void fence(Sums& sums) {
    REEL_UNROLL
    for (int i = 0; i < shape.bands * shape.columns / 2; ++i)
      Machine::fence(sums[i / (shape.columns / 2)][i % (shape.columns / 2)]);
  }

 private:
  [[nodiscard]] uint32_t stage_at(uint32_t stage) const { return memory_ + stage * stage_bytes; }
  [[nodiscard]] uint32_t barriers() const { return pieces() + shape.pieces_bytes(); }

  uint32_t next_b(uint32_t stage) {
    if (shape.kept_bytes == 0) return stage_at(stage) + shape.a_bytes();
    return stage_at(stages) + kept_stages_++ * shape.b_bytes(Setup::is_b_transposed);
  }

  void release() const {
    const int lane = Machine::thread() % 32;
    if constexpr (shape.is_paired()) {
      if (held_ >= 0 && lane < 2) Machine::arrive_in_block(ring_.emptied(held_), lane);
    } else {
      if (held_ >= 0 && lane == 0) Machine::arrive(ring_.emptied(held_));
    }
  }

  uint32_t memory_ = aligned_shared_memory<Machine>();
  Ring<Machine, stages> ring_{barriers()};
  int held_ = -1;             ///< the stage whose products may still be running
  uint32_t kept_stages_ = 0;  ///< those of a kept b that this thread has passed
};

}  // namespace reel::detail::tile
