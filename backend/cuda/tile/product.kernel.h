#pragma once

#include "reel/backend/cuda/tile/problem.kernel.h"
#include "reel/tensor/half.kernel.h"

// A persistent product on Hopper's tensor cores. One thread has the copy engine fill a ring of stages in shared memory,
// and two warpgroups multiply from it. Each warp then passes its results through shared memory, so that a thread has 16
// bytes of a row, and hands them to the epilogue.
//
//   Machine   the instructions: Hopper, or the tests' emulator
//   Setup     Element, shape, is_convolution, is_b_transposed, has_bias, last_steps, and multiply(sums, a, b)
//   Epilogue  Sides, load(sides, ports, row, column) and store(chunk, sides, ports, row, column)
#ifdef __CUDACC_RTC__
#define REEL_ROLLED _Pragma("unroll 1")
#else
#define REEL_ROLLED
#endif

namespace reel::detail::tile {

/// Where the patch of a tile's first row starts, padding included.
struct Corner {
  int x;
  int y;
  int image;
};

template <class Machine, class Setup, class Epilogue>
class Block {
 public:
  explicit Block(const Problem& problem) : problem_(problem) {}

  template <class Map>
  void run(const Map& a, const Map& b) {
    if (Machine::thread() == 0) {
      for (int stage = 0; stage < stages; ++stage) {
        Machine::set_up(filled(stage), 1);
        Machine::set_up(emptied(stage), takes_turns ? 4 : 8);
      }
      for (int group = 0; group < 2; ++group) Machine::set_up(turn_of(group), 4);
    }
    Machine::sync_block();
    if (warp_ < 4) {
      Machine::shed_registers();
      if (warp_ == 0 && Machine::is_elected()) load_tiles(a, b);
    } else {
      Machine::claim_registers();
      compute_tiles();
    }
  }

 private:
  using T = typename Setup::Element;
  using Sides = typename Epilogue::Sides;
  static constexpr int bands = Setup::shape.bands;
  static constexpr int tile_rows = Setup::shape.rows();
  static constexpr int tile_columns = Setup::shape.columns;
  static constexpr bool takes_turns = Setup::shape.takes_turns;
  static constexpr int stages = Setup::shape.stages(Setup::is_b_transposed);
  static constexpr int stage_bytes = Setup::shape.stage_bytes(Setup::is_b_transposed);
  static constexpr int per_line = line_bytes / sizeof(T);
  static constexpr int per_chunk = chunk_bytes / sizeof(T);
  static constexpr int band_bytes = 64 * line_bytes;
  static constexpr int pieces = (tile_columns + per_line - 1) / per_line * bands;

  using Sums = float[bands][tile_columns / 2];

  /// A place in the ring, with the parity of the rounds made.
  struct Cursor {
    uint32_t stage = 0;
    uint32_t parity = 0;

    void advance() {
      if (++stage == stages) stage = 0, parity ^= 1;
    }
    void skip(uint32_t count) {
      stage += count;
      parity ^= stage / stages & 1;
      stage %= stages;
    }
  };

  struct Place {
    int row;
    int column;
  };

  [[nodiscard]] uint32_t stage_at(uint32_t stage) const { return memory_ + stage * stage_bytes; }
  [[nodiscard]] uint32_t own_piece() const { return stage_at(stages) + (warp_ - 4) * TileShape::piece_bytes; }
  [[nodiscard]] uint32_t filled(uint32_t stage) const {
    return stage_at(stages) + 8 * TileShape::piece_bytes + 8 * stage;
  }
  [[nodiscard]] uint32_t emptied(uint32_t stage) const { return filled(stages + stage); }
  [[nodiscard]] uint32_t turn_of(int group) const { return filled(2 * stages + group); }

  [[nodiscard]] int taps() const { return Setup::is_convolution ? problem_.down.taps * problem_.across.taps : 1; }
  [[nodiscard]] int stages_per_tap() const { return (problem_.depth + per_line - 1) / per_line; }
  [[nodiscard]] int tiles_down() const { return (problem_.rows + tile_rows - 1) / tile_rows; }
  [[nodiscard]] int tiles_across() const { return (problem_.columns + tile_columns - 1) / tile_columns; }
  [[nodiscard]] int tiles() const { return tiles_down() * tiles_across(); }

  /// Tiles go row by row through strips of 16 across, so that a strip of b stays in the L2 cache.
  [[nodiscard]] Place place_of(uint32_t tile) const {
    constexpr uint32_t widest = 16;
    const uint32_t first = tile / (widest * tiles_down()) * widest;
    const uint32_t within = tile - first * tiles_down();
    const uint32_t width = tiles_across() - first < widest ? tiles_across() - first : widest;
    return {static_cast<int>(within / width * tile_rows), static_cast<int>((first + within % width) * tile_columns)};
  }

  [[nodiscard]] Corner corner_of(int row) const {
    const Slide& across = problem_.across;
    const Slide& down = problem_.down;
    const int line = row / across.outputs;
    return {row % across.outputs * across.stride - across.padding, line % down.outputs * down.stride - down.padding,
            line / down.outputs};
  }

  /// The copy engine fills with zeros what lies outside a tensor, so there is no code for edges.
  template <class Map>
  void load_tiles(const Map& a, const Map& b) const {
    Cursor cursor;
    for (int tile = Machine::block(); tile < tiles(); tile += Machine::blocks()) {
      const Place place = place_of(tile);
      const Corner corner = Setup::is_convolution ? corner_of(place.row) : Corner{};
      for (int tap = 0; tap < taps(); ++tap) {
        const int across = Setup::is_convolution ? tap % problem_.across.taps * problem_.across.dilation : 0;
        const int down = Setup::is_convolution ? tap / problem_.across.taps * problem_.down.dilation : 0;
        const int b_tap = problem_.flips_taps != 0 ? taps() - 1 - tap : tap;
        for (int depth = 0; depth < problem_.depth; depth += per_line, cursor.advance()) {
          const uint32_t to = stage_at(cursor.stage);
          const uint32_t barrier = filled(cursor.stage);
          Machine::wait(emptied(cursor.stage), cursor.parity ^ 1);
          Machine::arrive_expecting(barrier, stage_bytes);
          if constexpr (Setup::is_convolution) {
            Machine::copy_patches(to, a, barrier, depth, corner, across, down);
          } else {
            Machine::copy_box(to, a, barrier, depth, 0, place.row);
          }
          if constexpr (Setup::is_b_transposed) {
            REEL_UNROLL
            for (int column = 0; column < tile_columns; column += 64)
              Machine::copy_box(to + (tile_rows + column) * line_bytes, b, barrier, place.column + column, b_tap,
                                depth);
          } else {
            Machine::copy_box(to + tile_rows * line_bytes, b, barrier, depth, b_tap, place.column);
          }
        }
      }
    }
  }

  /// wgmma's description of an operand with the 128-byte swizzle. A step is 32 bytes of depth.
  template <bool IsTransposed>
  static uint64_t descriptor(uint32_t address, int step) {
    constexpr uint64_t swizzled_in_eights = uint64_t{1} << 62 | uint64_t{8 * line_bytes / 16} << 32;
    constexpr uint32_t between_bands = IsTransposed ? band_bytes / 16 : 1;
    return swizzled_in_eights |
           ((address & 0x3ffff) / 16 + step * (IsTransposed ? line_bytes : 2) + (between_bands << 16));
  }

  void release(uint32_t stage) const {
    if (lane_ == 0) Machine::arrive(emptied(stage));
  }

  /// Starts the products of one stage, and gives back the stage before, whose products have then ended.
  template <int Steps>
  void multiply_stage(Sums& sums, Cursor& cursor, int& held) const {
    const uint32_t a = stage_at(cursor.stage) + (takes_turns ? 0 : group_ * bands * band_bytes);
    const uint32_t b = stage_at(cursor.stage) + tile_rows * line_bytes;
    Machine::wait(filled(cursor.stage), cursor.parity);
    Machine::begin_products();
    REEL_UNROLL
    for (int step = 0; step < Steps; ++step) {
      REEL_UNROLL
      for (int band = 0; band < bands; ++band)
        Setup::multiply(sums[band], descriptor<false>(a + band * band_bytes, step),
                        descriptor<Setup::is_b_transposed>(b, step));
    }
    Machine::commit_products();
    Machine::template await_products<1>();
    if (held >= 0) release(held);
    held = static_cast<int>(cursor.stage);
    cursor.advance();
  }

  static void fence(Sums& sums) {
    REEL_UNROLL
    for (int i = 0; i < bands * tile_columns / 2; ++i)
      Machine::fence(sums[i / (tile_columns / 2)][i % (tile_columns / 2)]);
  }

  /// A thread has two neighbouring columns of every eight, in rows lane / 4 and lane / 4 + 8 of its warp's 16.
  void start_from_bias(Sums& sums, int first_column) const {
    struct alignas(2 * sizeof(T)) Pair {
      T at[2];
    };
    REEL_UNROLL
    for (int eight = 0; eight < tile_columns / 8; ++eight) {
      const int column = first_column + 8 * eight + lane_ % 4 * 2;
      Pair bias{};
      if (Setup::has_bias && column < problem_.columns) bias = static_cast<const Pair*>(problem_.bias)[column / 2];
      REEL_UNROLL
      for (int i = 0; i < 4 * bands; ++i) sums[i / 4][4 * eight + i % 4] = Setup::has_bias ? float{bias.at[i % 2]} : 0;
    }
    fence(sums);
  }

  /// A piece is a warp's 16 rows of one band, by one line of columns. Calls `visit(i, row, column)` for the four chunks
  /// of it that this thread stores, unless they lie outside the result.
  template <class Visit>
  void for_each_chunk(const Place& own, int piece, const Visit& visit) const {
    const int within = piece / bands * per_line + lane_ % 8 * per_chunk;
    REEL_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = own.row + piece % bands * 64 + 4 * i + lane_ / 8;
      if (within < tile_columns && own.column + within < problem_.columns && row < problem_.rows)
        visit(i, row, own.column + within);
    }
  }

  void load_sides(Sides (&sides)[4], const Place& own, int piece) const {
    for_each_chunk(own, piece,
                   [&](int i, int row, int column) { Epilogue::load(sides[i], problem_.ports, row, column); });
  }

  /// With the chunks swizzled, so that neither the stores nor the loads share a bank.
  [[nodiscard]] uint32_t in_piece(int row, int byte) const {
    return own_piece() + row * line_bytes + (byte ^ row % 8 * chunk_bytes);
  }

  void store_tile(const Sums& sums, const Place& own, Sides (&sides)[2][4]) const {
    REEL_UNROLL
    for (int piece = 0; piece < pieces; ++piece) {
      if (piece + 1 < pieces) load_sides(sides[(piece + 1) % 2], own, piece + 1);
      Machine::sync_warp();
      REEL_UNROLL
      for (int pair = 0; pair < per_line / 4; ++pair) {
        const int sum = piece / bands * per_line / 2 + 2 * pair;
        if (sum >= tile_columns / 2) continue;
        const int byte = (pair / 2 * 8 + lane_ % 4 * 2) * static_cast<int>(sizeof(T));
        Machine::template store_pair<T>(in_piece(pair % 2 * 8 + lane_ / 4, byte), sums[piece % bands][sum],
                                        sums[piece % bands][sum + 1]);
      }
      Machine::sync_warp();
      Chunk chunks[4];
      REEL_UNROLL
      for (int i = 0; i < 4; ++i) chunks[i] = Machine::load_chunk(in_piece(4 * i + lane_ / 8, lane_ % 8 * chunk_bytes));
      for_each_chunk(own, piece, [&](int i, int row, int column) {
        Epilogue::store(chunks[i], sides[piece % 2][i], problem_.ports, row, column);
      });
    }
  }

  void compute_tiles() const {
    const int stages_per_tile = taps() * stages_per_tap();
    Cursor cursor;
    if (takes_turns && group_ == 1) cursor.skip(stages_per_tile);
    uint32_t turn = group_ ^ 1;
    const int first = Machine::block() + (takes_turns ? group_ * Machine::blocks() : 0);
    for (int tile = first; tile < tiles(); tile += (takes_turns ? 2 : 1) * Machine::blocks()) {
      Place own = place_of(tile);
      own.row += (takes_turns ? 0 : group_ * bands * 64) + warp_ % 4 * 16;
      Sides sides[2][4];
      load_sides(sides[0], own, 0);
      Sums sums;
      start_from_bias(sums, own.column);

      if (takes_turns) Machine::wait(turn_of(group_), turn);
      turn ^= 1;
      int held = -1;
      if constexpr (Setup::last_steps == 4) {
        REEL_ROLLED
        for (int i = 0; i < stages_per_tile; ++i) multiply_stage<4>(sums, cursor, held);
      } else {
        REEL_ROLLED
        for (int tap = 0; tap < taps(); ++tap) {
          REEL_ROLLED
          for (int i = 1; i < stages_per_tap(); ++i) multiply_stage<4>(sums, cursor, held);
          multiply_stage<Setup::last_steps>(sums, cursor, held);
        }
      }
      if (takes_turns && lane_ == 0) Machine::arrive(turn_of(group_ ^ 1));
      Machine::template await_products<0>();
      fence(sums);
      release(held);
      if (takes_turns) cursor.skip(stages_per_tile);
      store_tile(sums, own, sides);
    }
  }

  const Problem& problem_;
  uint32_t memory_ = (Machine::shared_memory() + 1023) / 1024 * 1024;  ///< the swizzle repeats every 1024 bytes
  int warp_ = Machine::warp();
  int lane_ = Machine::thread() % 32;
  int group_ = warp_ / 4 - 1;
};

}  // namespace reel::detail::tile
