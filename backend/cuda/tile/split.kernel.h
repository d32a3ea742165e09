#pragma once

#include "reel/backend/cuda/tile/pipeline.kernel.h"

// A product with few results and a long depth, as a weight's gradient is. A block takes one tile and a part of the
// depth, and leaves its sums as float32 [parts, columns, taps, rows]. The lines of both operands run across the depth.
// In a convolution the depth counts pixels, and each tap of `a` has `rows` channels.
namespace reel::detail::tile {

template <class Machine, class Setup>
class SplitBlock {
 public:
  explicit SplitBlock(const Problem& problem) : problem_(problem) {}

  template <class Map>
  void run(const Map& a, const Map& b) {
    if (Machine::thread() == 0) stages_.set_up(4);
    Machine::sync_block();
    Machine::await_earlier_kernels();
    if (warp_ < 4) {
      Machine::shed_registers();
      if (Machine::is_elected()) load_stages(a, b);
    } else {
      Machine::claim_registers();
      compute_tile();
    }
  }

 private:
  using Stages = Pipeline<Machine, Setup>;
  static constexpr int bands = Setup::shape.bands;
  static constexpr int tile_columns = Setup::shape.columns;

  /// 64 rows of one tap.
  struct Band {
    int tap;
    int row;
  };

  [[nodiscard]] int taps() const { return problem_.down.taps * problem_.across.taps; }
  [[nodiscard]] int bands_per_tap() const { return (problem_.rows + 63) / 64; }
  [[nodiscard]] int tiles_down() const { return (taps() * bands_per_tap() + 2 * bands - 1) / (2 * bands); }
  [[nodiscard]] int tiles() const { return tiles_down() * ((problem_.columns + tile_columns - 1) / tile_columns); }
  [[nodiscard]] int part() const { return Machine::block() / tiles(); }
  [[nodiscard]] int parts() const { return Machine::blocks() / tiles(); }
  [[nodiscard]] int first_column() const { return Machine::block() % tiles() / tiles_down() * tile_columns; }

  [[nodiscard]] Band band_of(int within) const {
    const int number = Machine::block() % tiles_down() * 2 * bands + within;
    return {number / bands_per_tap(), number % bands_per_tap() * 64};
  }

  /// The parts take the stages in turn, so that all blocks read near each other. A box is small here, so each of four
  /// warps asks for one of each operand.
  template <class Map>
  void load_stages(const Map& a, const Map& b) {
    const Band band = band_of(warp_);
    const TapOffset offset = TapOffset::of(problem_, band.tap);
    const int column = first_column() + 64 * warp_;
    const bool has_a = warp_ < 2 * bands && band.tap < taps();
    const bool has_b = 64 * warp_ < tile_columns && column < problem_.columns;
    const int step = 64 * parts();
    for (int done = 64 * part(); done < problem_.depth; done += step) {
      const int depth = problem_.is_reversed != 0 ? (problem_.depth - 1) / 64 * 64 - done : done;
      const auto to = stages_.fill(((has_a ? 1 : 0) + (has_b ? 1 : 0)) * band_bytes);
      const uint32_t own = warp_ * band_bytes;
      if constexpr (Setup::is_convolution) {
        if (has_a) Machine::copy_patches(to.a + own, a, to.barrier, band.row, Corner::of(problem_, depth), offset);
      } else {
        if (has_a) Machine::copy_box(to.a + own, a, to.barrier, band.row, 0, depth);
      }
      if (has_b) Machine::copy_box(to.b + own, b, to.barrier, column, 0, depth);
    }
  }

  void compute_tile() {
    const int first_band = (warp_ / 4 - 1) * bands;
    const int step = 64 * parts();
    typename Stages::Sums sums{};
    Stages::fence(sums);
    REEL_ROLLED
    for (int depth = 64 * part(); depth < problem_.depth; depth += step) stages_.template multiply<4>(sums, first_band);
    stages_.finish(sums);

    const int lane = Machine::thread() % 32;
    const int column = first_column() + lane % 4 * 2;
    const int64_t stride = int64_t{taps()} * problem_.rows;
    REEL_UNROLL
    for (int within = 0; within < bands; ++within) {
      const Band band = band_of(first_band + within);
      const int row = band.row + warp_ % 4 * 16 + lane / 4;
      const int64_t first = (int64_t{part()} * problem_.columns + column) * stride + band.tap * problem_.rows + row;
      REEL_UNROLL
      for (int i = 0; i < tile_columns / 2; ++i) {
        const int across = i / 4 * 8 + i % 2;
        const int down = i / 2 % 2 * 8;
        if (band.tap < taps() && row + down < problem_.rows && column + across < problem_.columns)
          problem_.ports.sums[first + across * stride + down] = sums[within][i];
      }
    }
  }

  const Problem& problem_;
  Stages stages_;
  int warp_ = Machine::warp();
};

}  // namespace reel::detail::tile
