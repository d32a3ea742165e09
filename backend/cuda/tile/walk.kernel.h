#pragma once

#include "reel/backend/cuda/tile/pipeline.kernel.h"

namespace reel::detail::tile {

/// Where a tile, or a warp's part of it, starts.
struct Place {
  int row;
  int column;
  int phase_down = 0;
  int phase_across = 0;
};

/// The order of the persistent product's tiles, and the copies that fill their stages. If it `KeepsColumns`, the blocks
/// are a multiple of those that fit side by side, so each stays in its columns.
template <class Machine, class Setup, bool KeepsColumns>
class TileWalk {
 public:
  explicit TileWalk(const Problem& problem) : problem_(problem) {}

  [[nodiscard]] int tiles() const { return stacks_down() * stacked * tiles_across(); }
  /// Among the blocks that have the same columns.
  [[nodiscard]] int part() const {
    return Machine::block() / stacked / tiles_across() * stacked + Machine::block() % stacked;
  }

  [[nodiscard]] int taps_at(const Place& place) const {
    if constexpr (Setup::has_phases)
      return problem_.phases_down.count_taps(place.phase_down) * problem_.phases_across.count_taps(place.phase_across);
    return Setup::is_convolution ? problem_.down.taps * problem_.across.taps : 1;
  }
  [[nodiscard]] int stages_per_tap() const {
    int count = 0;
    REEL_UNROLL
    for (int term = 0; term < Setup::terms; ++term) count += (depth_of(term) + per_line - 1) / per_line;
    return count;
  }
  [[nodiscard]] int stages_of(int tile) const { return taps_at(place_of(tile)) * stages_per_tap(); }

  /// Tiles go row by row through strips, so that a strip of b stays in the L2 cache.
  [[nodiscard]] Place place_of(uint32_t tile) const {
    const uint32_t stack = tile / stacked;
    const uint32_t widest = KeepsColumns ? tiles_across() : 16 / stacked;
    const uint32_t first = KeepsColumns ? 0 : stack / (widest * stacks_down()) * widest;
    const uint32_t within = stack - first * stacks_down();
    const uint32_t width = tiles_across() - first < widest ? tiles_across() - first : widest;
    const uint32_t down = within / width / phases();
    const uint32_t band = problem_.is_reversed != 0 ? (problem_.rows - 1) / stack_rows - down : down;
    Place place{static_cast<int>((band * stacked + tile % stacked) * shape.rows()),
                static_cast<int>((first + within % width) * shape.columns)};
    if constexpr (Setup::has_phases) {
      // Phases differ in work, so their order turns from each round of the blocks to the next.
      const auto phase = static_cast<int>((within / width + down * phases() * width / Machine::blocks()) % phases());
      place.phase_down = phase / problem_.phases_across.stride;
      place.phase_across = phase % problem_.phases_across.stride;
    }
    return place;
  }

  /// For all of this block's tiles. `maps` has a and b of each term. The copy engine fills with zeros what lies outside
  /// a tensor, so there is no code for edges.
  template <class Map>
  void load(Pipeline<Machine, Setup>& stages, const Map* maps) const {
    for (int tile = Machine::block(); tile < tiles(); tile += Machine::blocks()) {
      const Place place = place_of(tile);
      const Corner corner = Setup::is_convolution ? Corner::of(problem_, place.row) : Corner{};
      const bool has_b = shape.kept_bytes == 0 || tile == Machine::block();
      for (int number = 0; number < taps_at(place); ++number) {
        const Tap tap = tap_at(place, number);
        REEL_ROLLED
        for (int term = 0; term < Setup::terms; ++term) {
          for (int depth = 0; depth < depth_of(term); depth += per_line) {
            const Filling to = stages.fill(shape.a_bytes() + (has_b ? shape.b_bytes(Setup::is_b_transposed) : 0));
            load_a(to, maps[2 * term], place, corner, tap, depth);
            if (has_b) load_b(to, maps[2 * term + 1], place, tap, depth);
          }
        }
      }
    }
  }

 private:
  static constexpr TileShape shape = Setup::shape;
  static constexpr int per_line = line_bytes / sizeof(typename Setup::Element);
  static constexpr int stacked = shape.stacked();
  static constexpr int stack_rows = stacked * shape.rows();

  struct Tap {
    int of_b;
    TapOffset offset;
  };

  [[nodiscard]] int depth_of(int term) const { return term == 0 ? problem_.depth : problem_.later_depths[term - 1]; }
  [[nodiscard]] int phases() const {
    return Setup::has_phases ? problem_.phases_down.stride * problem_.phases_across.stride : 1;
  }
  [[nodiscard]] int stacks_down() const { return (problem_.rows + stack_rows - 1) / stack_rows * phases(); }
  [[nodiscard]] int tiles_across() const { return (problem_.columns + shape.columns - 1) / shape.columns; }

  [[nodiscard]] Tap tap_at(const Place& place, int number) const {
    if constexpr (Setup::has_phases) {
      const Phases& down = problem_.phases_down;
      const Phases& across = problem_.phases_across;
      const int y = number / across.count_taps(place.phase_across);
      const int x = number % across.count_taps(place.phase_across);
      return {(down.first_tap(place.phase_down) + y * down.stride) * across.taps +
                  across.first_tap(place.phase_across) + x * across.stride,
              {across.reach(place.phase_across) - x + problem_.across.padding,
               down.reach(place.phase_down) - y + problem_.down.padding}};
    }
    if (!Setup::is_convolution) return {};
    return {problem_.flips_taps != 0 ? taps_at(place) - 1 - number : number, TapOffset::of(problem_, number)};
  }

  template <class Map>
  static void load_a(const Filling& to, const Map& a, const Place& place, const Corner& corner, const Tap& tap,
                     int depth) {
    if constexpr (Setup::is_convolution) {
      Machine::copy_patches(to.a, a, to.barrier, depth, corner, tap.offset);
    } else if constexpr (shape.pairing == Pairing::side_by_side) {
      const int first = Machine::block() % 2 * shape.a_box_lines();
      Machine::copy_box_to_pair(to.a + first * line_bytes, a, to.barrier, depth, 0, place.row + first);
    } else {
      Machine::copy_box(to.a, a, to.barrier, depth, 0, place.row);
    }
  }

  template <class Map>
  static void load_b(const Filling& to, const Map& b, const Place& place, const Tap& tap, int depth) {
    constexpr int own_columns = shape.columns / stacked;
    REEL_UNROLL
    for (int i = 0; i < own_columns; i += shape.b_box_lines(Setup::is_b_transposed)) {
      const int within = Machine::block() % stacked * own_columns + i;
      const int element = Setup::is_b_transposed ? place.column + within : depth;
      const int line = Setup::is_b_transposed ? depth : place.column + within;
      if constexpr (stacked > 1) {
        Machine::copy_box_to_pair(to.b + within * line_bytes, b, to.barrier, element, tap.of_b, line);
      } else {
        Machine::copy_box(to.b + within * line_bytes, b, to.barrier, element, tap.of_b, line);
      }
    }
  }

  const Problem& problem_;
};

}  // namespace reel::detail::tile
