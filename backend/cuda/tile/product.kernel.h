#pragma once

#include "reel/backend/cuda/tile/pipeline.kernel.h"

// A persistent product. Each warp passes its results through shared memory, so that a thread has 16 bytes of a row, and
// hands them to the epilogue (backend/cuda/epilogue.h). `Setup` also has has_bias, has_phases, last_steps, and:
//
//   terms           how many products are added up
//   pieces_at_once  for how many pieces the registers hold the sides
//   is_rolled       the pieces share one copy of the epilogue's code
namespace reel::detail::tile {

template <class Machine, class Setup, class Epilogue>
class Block {
 public:
  explicit Block(const Problem& problem) : problem_(problem) {}

  /// `maps` has a and b of each term.
  template <class Map>
  void run(const Map* maps) {
    if (Machine::thread() == 0) {
      stages_.set_up(1);
      for (int group = 0; group < 2; ++group) Machine::set_up(turn_of(group), 4);
    }
    Machine::sync_block();
    if constexpr (is_paired) Machine::sync_cluster();
    if (warp_ < 4) {
      Machine::shed_registers();
      if (warp_ == 0 && Machine::is_elected()) load_tiles(maps);
    } else {
      Machine::claim_registers();
      compute_tiles();
    }
    if constexpr (is_paired) Machine::sync_cluster();  // The other block may still arrive at this one's barriers.
  }

 private:
  using T = typename Setup::Element;
  using Stages = Pipeline<Machine, Setup>;
  using Sums = typename Stages::Sums;
  using Sides = typename Epilogue::Sides;
  using Totals = typename Epilogue::Totals;
  static constexpr int bands = Setup::shape.bands;
  static constexpr int tile_rows = Setup::shape.rows();
  static constexpr int tile_columns = Setup::shape.columns;
  static constexpr bool takes_turns = Setup::shape.takes_turns;
  static constexpr bool is_paired = Setup::shape.is_paired;
  static constexpr int per_line = line_bytes / sizeof(T);
  static constexpr int per_chunk = chunk_bytes / sizeof(T);
  static constexpr int lines = (tile_columns + per_line - 1) / per_line;
  static constexpr int pieces = lines * bands;
  static constexpr int unrolled_lines = Setup::is_rolled ? 1 : lines;
  static constexpr int unrolled_bands = Setup::is_rolled ? 1 : bands;
  /// The sides of each piece are loaded while the one before it is stored.
  static constexpr bool loads_ahead = Setup::is_rolled && Setup::pieces_at_once > 1;

  /// The sums as elements. In a half type that frees half of their registers.
  using Results = Pair<T>[bands][tile_columns / 4];
  /// A warp's totals over all its tiles. Each thread keeps a quarter of a chunk's columns.
  using WarpTotals = float[Epilogue::sums > 0 ? Epilogue::sums : 1][lines][per_chunk / 4];

  using HeldSides = Sides[Setup::pieces_at_once][4];

  struct Place {
    int row;
    int column;
    int phase_down = 0;
    int phase_across = 0;
  };

  [[nodiscard]] uint32_t piece_of(int warp) const { return stages_.pieces() + (warp - 4) * TileShape::piece_bytes; }
  [[nodiscard]] uint32_t turn_of(int group) const { return stages_.spare_barrier(group); }

  [[nodiscard]] int taps_at(const Place& place) const {
    if constexpr (Setup::has_phases)
      return problem_.phases_down.count_taps(place.phase_down) * problem_.phases_across.count_taps(place.phase_across);
    return Setup::is_convolution ? problem_.down.taps * problem_.across.taps : 1;
  }
  [[nodiscard]] int depth_of(int term) const { return term == 0 ? problem_.depth : problem_.later_depths[term - 1]; }
  [[nodiscard]] int stages_per_tap() const {
    int count = 0;
    REEL_UNROLL
    for (int term = 0; term < Setup::terms; ++term) count += (depth_of(term) + per_line - 1) / per_line;
    return count;
  }
  [[nodiscard]] int stages_of(int tile) const { return taps_at(place_of(tile)) * stages_per_tap(); }
  [[nodiscard]] int phases() const {
    return Setup::has_phases ? problem_.phases_down.stride * problem_.phases_across.stride : 1;
  }
  [[nodiscard]] int tiles_down() const { return (problem_.rows + tile_rows - 1) / tile_rows * phases(); }
  [[nodiscard]] int tiles_across() const { return (problem_.columns + tile_columns - 1) / tile_columns; }
  [[nodiscard]] int tiles() const { return tiles_down() * tiles_across(); }

  /// Tiles go row by row through strips of 16 across, so that a strip of b stays in the L2 cache. For sums the strip is
  /// the whole width, and the blocks are a multiple of that, so each block stays in its columns.
  [[nodiscard]] Place place_of(uint32_t tile) const {
    const uint32_t widest = Epilogue::sums > 0 ? tiles_across() : 16;
    const uint32_t first = Epilogue::sums > 0 ? 0 : tile / (widest * tiles_down()) * widest;
    const uint32_t within = tile - first * tiles_down();
    const uint32_t width = tiles_across() - first < widest ? tiles_across() - first : widest;
    const uint32_t down = within / width / phases();
    const uint32_t band = problem_.is_reversed != 0 ? (problem_.rows - 1) / tile_rows - down : down;
    Place place{static_cast<int>(band * tile_rows), static_cast<int>((first + within % width) * tile_columns)};
    if constexpr (Setup::has_phases) {
      // Phases differ in work, so their order turns from each round of the blocks to the next.
      const auto phase = static_cast<int>((within / width + down * phases() * width / Machine::blocks()) % phases());
      place.phase_down = phase / problem_.phases_across.stride;
      place.phase_across = phase % problem_.phases_across.stride;
    }
    return place;
  }

  struct Tap {
    int of_b;
    TapOffset offset;
  };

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

  /// The copy engine fills with zeros what lies outside a tensor, so there is no code for edges.
  template <class Map>
  void load_stage(const Map& a, const Map& b, const Place& place, const Corner& corner, const Tap& tap, int depth) {
    const auto to = stages_.fill(Stages::stage_bytes);
    if constexpr (Setup::is_convolution) {
      Machine::copy_patches(to.a, a, to.barrier, depth, corner, tap.offset);
    } else if constexpr (is_paired) {
      const int first = Machine::block() % 2 * Setup::shape.box_lines();
      Machine::copy_box_to_pair(to.a + first * line_bytes, a, to.barrier, depth, 0, place.row + first);
    } else {
      Machine::copy_box(to.a, a, to.barrier, depth, 0, place.row);
    }
    if constexpr (Setup::is_b_transposed) {
      REEL_UNROLL
      for (int column = 0; column < tile_columns; column += 64)
        Machine::copy_box(to.b + column * line_bytes, b, to.barrier, place.column + column, tap.of_b, depth);
    } else {
      Machine::copy_box(to.b, b, to.barrier, depth, tap.of_b, place.column);
    }
  }

  template <class Map>
  void load_tiles(const Map* maps) {
    for (int tile = Machine::block(); tile < tiles(); tile += Machine::blocks()) {
      const Place place = place_of(tile);
      const Corner corner = Setup::is_convolution ? Corner::of(problem_, place.row) : Corner{};
      for (int number = 0; number < taps_at(place); ++number) {
        const Tap tap = tap_at(place, number);
        REEL_ROLLED
        for (int term = 0; term < Setup::terms; ++term) {
          for (int depth = 0; depth < depth_of(term); depth += per_line)
            load_stage(maps[2 * term], maps[2 * term + 1], place, corner, tap, depth);
        }
      }
    }
  }

  /// A tile's bias, spread over a warp. It is loaded a tile ahead.
  struct Bias {
    Pair<T> at[(tile_columns + 63) / 64];
  };

  [[nodiscard]] Bias bias_at(const Place& place) const {
    Bias bias{};
    REEL_UNROLL
    for (int i = 0; i < (tile_columns + 63) / 64; ++i) {
      const int column = place.column + 64 * i + 2 * lane_;
      if (Setup::has_bias && column < problem_.columns)
        bias.at[i] = static_cast<const Pair<T>*>(problem_.bias)[column / 2];
    }
    return bias;
  }

  /// Each pair of columns comes from the lane that has it.
  void start_from(const Bias& bias, Sums& sums) const {
    REEL_UNROLL
    for (int eight = 0; eight < tile_columns / 8; ++eight) {
      const int bits = lane_ / 4 * 4 ^ eight % 8 * 4;
      const Pair<T>& spread = bias.at[eight / 8];
      const float own[] = {Setup::has_bias ? Machine::exchange(float{spread.at[0]}, bits) : 0,
                           Setup::has_bias ? Machine::exchange(float{spread.at[1]}, bits) : 0};
      REEL_UNROLL
      for (int i = 0; i < 4 * bands; ++i) sums[i / 4][4 * eight + i % 4] = own[i % 2];
    }
    Stages::fence(sums);
  }

  /// The column, within the tile, of this thread's chunks in that line.
  [[nodiscard]] int chunk_column(int line) const { return line * per_line + lane_ % 8 * per_chunk; }
  [[nodiscard]] bool has_column(const Place& own, int within) const {
    return within < tile_columns && own.column + within < problem_.columns;
  }

  /// The row of the whole result for that row of a phase.
  [[nodiscard]] int result_row(const Place& own, uint32_t row) const {
    if constexpr (!Setup::has_phases) return static_cast<int>(row);
    const auto width = static_cast<uint32_t>(problem_.across.outputs);
    const uint32_t line = row / width * problem_.phases_down.stride + own.phase_down;
    return static_cast<int>((line * width + row % width) * problem_.phases_across.stride + own.phase_across);
  }

  /// A piece is a warp's 16 rows of one band, by one line of columns, and a thread stores four chunks of it.
  [[nodiscard]] int chunk_row(const Place& own, int piece, int i) const {
    return own.row + piece % bands * 64 + 4 * i + lane_ / 8;
  }
  /// Whether the result has this thread's chunks of that piece, up to number `i`.
  [[nodiscard]] bool has_chunks(const Place& own, int piece, int i = 3) const {
    return has_column(own, chunk_column(piece / bands)) && chunk_row(own, piece, i) < problem_.rows;
  }

  /// While the products run.
  void prefetch_sides(const Place& own) const {
    REEL_UNROLL
    for (int piece = 0; piece < pieces; ++piece) {
      const int within = piece / bands * per_line + lane_ % 2 * per_line / 2;
      const int row = own.row + piece % bands * 64 + lane_ / 2;
      if (has_column(own, within) && row < problem_.rows)
        Epilogue::prefetch(problem_.ports, result_row(own, row), own.column + within);
    }
  }

  void load_sides(Sides (&sides)[4], const Place& own, int piece) const {
    if (piece >= pieces || !has_chunks(own, piece)) return;
    REEL_UNROLL
    for (int i = 0; i < 4; ++i)
      Epilogue::load(sides[i], problem_.ports, result_row(own, chunk_row(own, piece, i)),
                     own.column + chunk_column(piece / bands));
  }

  /// A warp cannot wait for some of its loads and not for later ones. So it loads for many pieces at once, or for the
  /// next only once it has those of this one.
  const auto& sides_for(HeldSides& held, const Place& own, int piece) const {
    if constexpr (loads_ahead) {
      REEL_UNROLL
      for (int i = 0; i < 4; ++i) held[0][i] = held[1][i];
      load_sides(held[1], own, piece + 1);
      return held[0];
    } else {
      REEL_UNROLL
      for (int i = 0; i < Setup::pieces_at_once; ++i) {
        if (piece % Setup::pieces_at_once == 0) load_sides(held[i], own, piece + i);
      }
      return held[piece % Setup::pieces_at_once];
    }
  }

  /// With the chunks swizzled, so that neither the stores nor the loads share a bank.
  [[nodiscard]] uint32_t in_piece(int row, int byte) const { return piece_of(warp_) + swizzled_offset(row, byte); }

  /// Registers have no run-time index, so each piece has its own branch.
  void put_piece(const Results& results, int chosen) const {
    Machine::sync_warp();
    REEL_UNROLL
    for (int piece = 0; piece < pieces; ++piece) {
      if (piece != chosen) continue;
      REEL_UNROLL
      for (int pair = 0; pair < per_line / 4; ++pair) {
        const int number = piece / bands * per_line / 4 + pair;
        const int byte = (pair / 2 * 8 + lane_ % 4 * 2) * static_cast<int>(sizeof(T));
        if (number < tile_columns / 4)
          Machine::store_pair(in_piece(pair % 2 * 8 + lane_ / 4, byte), results[piece % bands][number]);
      }
    }
    Machine::sync_warp();
  }

  /// Four threads, 8 apart, have the same columns. In each of two steps a thread hands over half of what it has.
  void add_to_warp(Totals& totals, WarpTotals& of_warp, int line) const {
    REEL_UNROLL
    for (int sum = 0; sum < Epilogue::sums; ++sum) {
      auto& values = totals[sum];
      REEL_UNROLL
      for (int step = 1; step <= 2; ++step) {
        const int kept = per_chunk >> step;
        const bool is_upper = (lane_ & 32 >> step) != 0;
        REEL_UNROLL
        for (int i = 0; i < kept; ++i) {
          const float given = is_upper ? values[i] : values[kept + i];
          values[i] = (is_upper ? values[kept + i] : values[i]) + Machine::exchange(given, 32 >> step);
        }
      }
      REEL_UNROLL
      for (int i = 0; i < lines * per_chunk / 4; ++i) {
        float& total = of_warp[sum][i % lines][i / lines];
        total = i % lines == line ? total + values[i / lines] : total;
      }
    }
  }

  /// The products keep shared memory busy, so each access waits long. With no branch between them, the four chunks
  /// wait together.
  void store_piece(const Place& own, int piece, const typename Epilogue::Columns& columns, const Sides (&sides)[4],
                   Totals& totals) const {
    const int column = own.column + chunk_column(piece / bands);
    const auto row = [&](int i) { return result_row(own, chunk_row(own, piece, i)); };
    const auto chunk = [&](int i) { return Machine::load_chunk(in_piece(4 * i + lane_ / 8, lane_ % 8 * chunk_bytes)); };
    const Chunk chunks[] = {chunk(0), chunk(1), chunk(2), chunk(3)};
    Machine::sync_warp();  // Else the compiler puts off each load until its use.
    if (has_chunks(own, piece)) {
      REEL_UNROLL
      for (int i = 0; i < 4; ++i) Epilogue::store(chunks[i], columns, sides[i], totals, problem_.ports, row(i), column);
      return;
    }
    REEL_ROLLED
    for (int i = 0; has_chunks(own, piece, i); ++i) {
      Sides at_edge;
      Epilogue::load(at_edge, problem_.ports, row(i), column);
      Epilogue::store(chunk(i), columns, at_edge, totals, problem_.ports, row(i), column);
    }
  }

  void store_tile(const Sums& sums, const Place& own, HeldSides& held, WarpTotals& of_warp) const {
    Results results;
    REEL_UNROLL
    for (int i = 0; i < bands * tile_columns / 4; ++i) {
      const int pair = i % (tile_columns / 4);
      const auto& band = sums[i / (tile_columns / 4)];
      results[i / (tile_columns / 4)][pair] = Machine::template rounded<T>(band[2 * pair], band[2 * pair + 1]);
    }
    REEL_UNROLL_BY(unrolled_lines)
    for (int line = 0; line < lines; ++line) {
      typename Epilogue::Columns columns;
      Epilogue::prepare(columns, problem_.ports,
                        has_column(own, chunk_column(line)) ? own.column + chunk_column(line) : 0);
      Totals totals{};
      REEL_UNROLL_BY(unrolled_bands)
      for (int band = 0; band < bands; ++band) {
        const int piece = line * bands + band;
        const auto& sides = sides_for(held, own, piece);
        put_piece(results, piece);
        store_piece(own, piece, columns, sides, totals);
      }
      add_to_warp(totals, of_warp, line);
    }
  }

  /// Adds up the eight warps' totals, which pass through their pieces.
  void store_totals(const WarpTotals& of_warp) const {
    const int within = Machine::thread() - 128;
    const Place own = place_of(Machine::block());
    const int part = Machine::block() / tiles_across();
    REEL_UNROLL
    for (int sum = 0; sum < Epilogue::sums; ++sum) {
      Machine::sync_multipliers();
      REEL_UNROLL
      for (int i = 0; i < lines * per_chunk / 4; ++i) {
        const int column = chunk_column(i / (per_chunk / 4)) + lane_ / 8 * (per_chunk / 4) + i % (per_chunk / 4);
        Machine::store_float(piece_of(warp_) + 4 * column, of_warp[sum][i / (per_chunk / 4)][i % (per_chunk / 4)]);
      }
      Machine::sync_multipliers();
      if (!has_column(own, within)) continue;
      float total = 0;
      REEL_UNROLL
      for (int warp = 4; warp < 12; ++warp) total += Machine::load_float(piece_of(warp) + 4 * within);
      problem_.ports.sums[(part * Epilogue::sums + sum) * problem_.columns + own.column + within] = total;
    }
  }

  void multiply_tile(Sums& sums, int taps) {
    const int first_band = takes_turns ? 0 : group_ * bands;
    if constexpr (Setup::last_steps == 4) {
      REEL_ROLLED
      for (int i = taps * stages_per_tap(); i > 0; --i) stages_.template multiply<4>(sums, first_band);
    } else {
      REEL_ROLLED
      for (int tap = 0; tap < taps; ++tap) {
        REEL_ROLLED
        for (int i = 1; i < stages_per_tap(); ++i) stages_.template multiply<4>(sums, first_band);
        stages_.template multiply<Setup::last_steps>(sums, first_band);
      }
    }
  }

  void compute_tiles() {
    if (takes_turns && group_ == 1) stages_.skip(stages_of(Machine::block()));
    uint32_t turn = group_ ^ 1;
    WarpTotals of_warp{};
    const int step = (takes_turns ? 2 : 1) * Machine::blocks();
    int tile = Machine::block() + (takes_turns ? group_ * Machine::blocks() : 0);
    const auto place_within = [&](int wanted) { return place_of(wanted < tiles() ? wanted : 0); };
    Place next = place_within(tile);
    Bias bias = bias_at(next);
    for (; tile < tiles(); tile += step) {
      Place own = next;
      own.row += (takes_turns ? 0 : group_ * bands * 64) + warp_ % 4 * 16;
      prefetch_sides(own);
      HeldSides held;
      if constexpr (loads_ahead) load_sides(held[1], own, 0);
      Sums sums;
      start_from(bias, sums);

      if (takes_turns) Machine::wait(turn_of(group_), turn);
      turn ^= 1;
      multiply_tile(sums, taps_at(own));
      if (Setup::has_phases) Machine::sync_warp();  // A phase may have no taps, and so no products that do this.
      if (takes_turns && lane_ == 0) Machine::arrive(turn_of(group_ ^ 1));
      next = place_within(tile + step);
      bias = bias_at(next);
      stages_.finish(sums);
      if (takes_turns && tile + Machine::blocks() < tiles()) stages_.skip(stages_of(tile + Machine::blocks()));
      store_tile(sums, own, held, of_warp);
    }
    store_totals(of_warp);
  }

  const Problem& problem_;
  Stages stages_;
  int warp_ = Machine::warp();
  int lane_ = Machine::thread() % 32;
  int group_ = warp_ / 4 - 1;
};

}  // namespace reel::detail::tile
