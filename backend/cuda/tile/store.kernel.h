#pragma once

#include "reel/backend/cuda/tile/walk.kernel.h"

namespace reel::detail::tile {

/// A warp's part of the persistent product's results, on its way to the epilogue (backend/cuda/epilogue.h). It passes
/// through shared memory in *pieces*, of 16 rows by one line of columns, so that a thread has four chunks of each.
template <class Machine, class Setup, class Epilogue>
class TileStore {
  using T = typename Setup::Element;
  using Sums = typename Pipeline<Machine, Setup>::Sums;
  using Sides = typename Epilogue::Sides;
  using Columns = typename Epilogue::Columns;
  using Totals = typename Epilogue::Totals;
  static constexpr int bands = Setup::shape.bands;
  static constexpr int tile_columns = Setup::shape.columns;
  static constexpr int per_line = line_bytes / sizeof(T);
  static constexpr int per_chunk = chunk_bytes / sizeof(T);
  static constexpr int lines = (tile_columns + per_line - 1) / per_line;
  static constexpr int pieces = lines * bands;
  static constexpr int slots = Setup::shape.slots();

 public:
  /// The sums as elements. In a half type that frees half of their registers.
  using Results = Pair<T>[bands][tile_columns / 4];
  using HeldSides = Sides[Setup::pieces_at_once][4];
  /// How often store_parked() pauses.
  static constexpr int pauses = 2 * pieces;

  /// `memory` has the slots of all warps.
  TileStore(const Problem& problem, uint32_t memory, int warp) : problem_(problem), memory_(memory), warp_(warp) {}

  /// Into the L2 cache, while the products run.
  void prefetch_sides(const Place& own) const {
    REEL_UNROLL
    for (int piece = 0; piece < pieces; ++piece) {
      const int within = piece / bands * per_line + lane_ % 2 * per_line / 2;
      const int row = own.row + piece % bands * 64 + lane_ / 2;
      if (has_column(own, within) && row < problem_.rows)
        Epilogue::prefetch(problem_.ports, result_row(own, row), own.column + within);
    }
  }

  /// Some time before store().
  void load_first_sides(HeldSides& held, const Place& own) const {
    if constexpr (loads_ahead) load_sides(held[1], own, 0);
  }

  void store(const Sums& sums, const Place& own, HeldSides& held) {
    Results results;
    round(results, sums);
    REEL_UNROLL_BY(unrolled_lines)
    for (int line = 0; line < lines; ++line) {
      const Columns columns = columns_of(own, line);
      Totals totals{};
      REEL_UNROLL_BY(unrolled_bands)
      for (int band = 0; band < bands; ++band) {
        const int piece = line * bands + band;
        const auto& sides = sides_for(held, own, piece);
        put_piece(results, piece);
        store_piece(own, piece, columns, sides, totals);
      }
      add_to_warp(totals, line);
    }
  }

  /// Frees the sums for the next tile. The first pieces then wait in shared memory, and the others in `results`.
  void park(Results& results, const Sums& sums) const {
    round(results, sums);
    REEL_UNROLL
    for (int piece = 0; piece < slots; ++piece) put_piece(results, piece);
  }

  /// Half a piece at a time. `pause(number)` comes between its loads and their use.
  template <class Pause>
  void store_parked(const Results& results, const Place& own, const Pause& pause) {
    REEL_ROLLED
    for (uint32_t line = 0; line < lines; ++line) {
      const Columns columns = columns_of(own, line);
      const int column = own.column + chunk_column(line);
      Totals totals{};
      REEL_ROLLED
      for (uint32_t half = 0; half < 2 * bands; ++half) {
        const int piece = line * bands + half / 2;
        const int first = half % 2 * 2;
        const auto row = [&](int i) { return result_row(own, chunk_row(own, piece, first + i)); };
        Sides sides[2];
        Chunk chunks[2];
        REEL_UNROLL
        for (int i = 0; i < 2; ++i) {
          if (has_chunks(own, piece, first + i)) Epilogue::load(sides[i], problem_.ports, row(i), column);
          chunks[i] = chunk_of(piece, first + i);
        }
        if (first > 0) put_piece<slots>(results, piece + slots);
        Machine::sync_warp();
        pause(2 * line * bands + half);
        REEL_UNROLL
        for (int i = 0; i < 2; ++i) {
          if (has_chunks(own, piece, first + i))
            Epilogue::store(chunks[i], columns, sides[i], totals, problem_.ports, row(i), column);
        }
      }
      add_to_warp(totals, line);
    }
    Machine::sync_warp();
  }

  /// Adds up the eight warps' totals, which pass through their slots, as that part of the sums.
  void store_totals(const Place& own, int part) const {
    const int within = Machine::thread() - 128;
    REEL_UNROLL
    for (int sum = 0; sum < Epilogue::sums; ++sum) {
      Machine::sync_multipliers();
      REEL_UNROLL
      for (int i = 0; i < lines * per_chunk / 4; ++i) {
        const int column = chunk_column(i / (per_chunk / 4)) + lane_ / 8 * (per_chunk / 4) + i % (per_chunk / 4);
        Machine::store_float(slots_of(warp_) + 4 * column, of_warp_[sum][i / (per_chunk / 4)][i % (per_chunk / 4)]);
      }
      Machine::sync_multipliers();
      if (!has_column(own, within)) continue;
      float total = 0;
      REEL_UNROLL
      for (int warp = 4; warp < 12; ++warp) total += Machine::load_float(slots_of(warp) + 4 * within);
      problem_.ports.sums[(part * Epilogue::sums + sum) * problem_.columns + own.column + within] = total;
    }
  }

 private:
  static constexpr int unrolled_lines = Setup::is_rolled ? 1 : lines;
  static constexpr int unrolled_bands = Setup::is_rolled ? 1 : bands;
  /// The sides of each piece are loaded while the one before it is stored.
  static constexpr bool loads_ahead = Setup::is_rolled && Setup::pieces_at_once > 1;

  static void round(Results& results, const Sums& sums) {
    REEL_UNROLL
    for (int i = 0; i < bands * tile_columns / 4; ++i) {
      const int pair = i % (tile_columns / 4);
      const auto& band = sums[i / (tile_columns / 4)];
      results[i / (tile_columns / 4)][pair] = Machine::template rounded<T>(band[2 * pair], band[2 * pair + 1]);
    }
  }

  /// The column, within the tile, of this thread's chunks in that line.
  [[nodiscard]] int chunk_column(int line) const { return line * per_line + lane_ % 8 * per_chunk; }
  [[nodiscard]] bool has_column(const Place& own, int within) const {
    return within < tile_columns && own.column + within < problem_.columns;
  }
  [[nodiscard]] Columns columns_of(const Place& own, int line) const {
    Columns columns;
    Epilogue::prepare(columns, problem_.ports,
                      has_column(own, chunk_column(line)) ? own.column + chunk_column(line) : 0);
    return columns;
  }

  /// The row of the whole result for that row of a phase.
  [[nodiscard]] int result_row(const Place& own, uint32_t row) const {
    if constexpr (!Setup::has_phases) return static_cast<int>(row);
    const auto width = static_cast<uint32_t>(problem_.across.outputs);
    const uint32_t line = row / width * problem_.phases_down.stride + own.phase_down;
    return static_cast<int>((line * width + row % width) * problem_.phases_across.stride + own.phase_across);
  }
  [[nodiscard]] int chunk_row(const Place& own, int piece, int i) const {
    return own.row + piece % bands * 64 + 4 * i + lane_ / 8;
  }
  /// Whether the result has this thread's chunks of that piece, up to number `i`.
  [[nodiscard]] bool has_chunks(const Place& own, int piece, int i = 3) const {
    return has_column(own, chunk_column(piece / bands)) && chunk_row(own, piece, i) < problem_.rows;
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

  [[nodiscard]] uint32_t slots_of(int warp) const { return memory_ + (warp - 4) * slots * TileShape::piece_bytes; }
  /// With the chunks swizzled, so that neither the stores nor the loads share a bank.
  [[nodiscard]] uint32_t in_piece(uint32_t piece, int row, int byte) const {
    return slots_of(warp_) + piece % slots * TileShape::piece_bytes + swizzled_offset(row, byte);
  }
  [[nodiscard]] Chunk chunk_of(int piece, int i) const {
    return Machine::load_chunk(in_piece(piece, 4 * i + lane_ / 8, lane_ % 8 * chunk_bytes));
  }

  /// Registers have no run-time index, so each piece from `Least` on has its own branch.
  template <int Least = 0>
  void put_piece(const Results& results, int chosen) const {
    Machine::sync_warp();
    REEL_UNROLL
    for (int piece = Least; piece < pieces; ++piece) {
      if (piece != chosen) continue;
      REEL_UNROLL
      for (int pair = 0; pair < per_line / 4; pair += 4) {
        const int number = piece / bands * per_line / 4 + pair;
        if (number < tile_columns / 4) put_pairs(results[piece % bands] + number, piece, pair / 2);
      }
    }
    Machine::sync_warp();
  }

  /// Four pairs, which are this thread's share of the 16 columns from that eight on.
  void put_pairs(const Pair<T>* pairs, int piece, int eight) const {
    if constexpr (is_half_type<T>) {
      const auto word = [&](int i) { return bits_as<uint32_t>(pairs[i]); };
      const uint32_t words[] = {word(0), word(1), word(2), word(3)};
      Machine::store_matrices(in_piece(piece, lane_ % 16, (eight + lane_ / 16) * chunk_bytes), words);
    } else {
      REEL_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int byte = ((eight + i / 2) * 4 + lane_ % 4) * static_cast<int>(sizeof(Pair<T>));
        Machine::store_pair(in_piece(piece, i % 2 * 8 + lane_ / 4, byte), pairs[i]);
      }
    }
  }

  /// Four threads, 8 apart, have the same columns. In each of two steps a thread hands over half of what it has.
  void add_to_warp(Totals& totals, int line) {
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
        float& total = of_warp_[sum][i % lines][i / lines];
        total = i % lines == line ? total + values[i / lines] : total;
      }
    }
  }

  /// The products keep shared memory busy, so each access waits long. With no branch between them, the four chunks
  /// wait together.
  void store_piece(const Place& own, int piece, const Columns& columns, const Sides (&sides)[4], Totals& totals) const {
    const int column = own.column + chunk_column(piece / bands);
    const auto row = [&](int i) { return result_row(own, chunk_row(own, piece, i)); };
    const Chunk chunks[] = {chunk_of(piece, 0), chunk_of(piece, 1), chunk_of(piece, 2), chunk_of(piece, 3)};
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
      Epilogue::store(chunk_of(piece, i), columns, at_edge, totals, problem_.ports, row(i), column);
    }
  }

  const Problem& problem_;
  uint32_t memory_;
  int warp_;
  int lane_ = Machine::thread() % 32;
  /// The warp's totals over all its tiles. Each thread keeps a quarter of a chunk's columns.
  float of_warp_[Epilogue::sums > 0 ? Epilogue::sums : 1][lines][per_chunk / 4]{};
};

}  // namespace reel::detail::tile
