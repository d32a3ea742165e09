#pragma once

#include "reel/backend/cuda/tile/store.kernel.h"

// A persistent product. `Setup` also has has_bias, has_phases, and:
//
//   terms           how many products are added up
//   short_terms     how many of the first are no deeper than one wgmma
//   last_steps      the wgmmas in the last stage of a tap
//   pieces_at_once  for how many pieces the registers hold the sides
//   is_rolled       the pieces share one copy of the epilogue's code
namespace reel::detail::tile {

/// A transform sees a warp's sums in registers, before they are rounded. A tile that is stored late has none.
template <class Machine, class Setup>
struct NoTransform {
  static void apply(typename Pipeline<Machine, Setup>::Sums& /*sums*/, const Problem& /*problem*/,
                    const Place& /*own*/) {}
};

template <class Machine, class Setup, class Epilogue, template <class, class> class Transform = NoTransform>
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
    if (warp_ == 1 && lane_ < 2 * Setup::terms) Machine::prefetch_map(maps[lane_]);
    Machine::sync_block();
    if constexpr (shape.is_paired()) Machine::sync_cluster();
    Machine::await_earlier_kernels();
    if (problem_.is_wanted != nullptr && *problem_.is_wanted == 0) return;
    if (warp_ < 4) {
      Machine::shed_registers();
      if (warp_ == 0 && Machine::is_elected()) walk_.load(stages_, maps);
    } else {
      Machine::claim_registers();
      Store store(problem_, stages_.pieces(), warp_);
      if constexpr (shape.stores_late) {
        compute_storing_late(store);
      } else {
        compute(store);
      }
      store.store_totals(walk_.place_of(Machine::block()), walk_.part());
    }
    if constexpr (shape.is_paired()) Machine::sync_cluster();  // The other block may still arrive at these barriers.
  }

 private:
  using T = typename Setup::Element;
  using Stages = Pipeline<Machine, Setup>;
  using Sums = typename Stages::Sums;
  using Store = TileStore<Machine, Setup, Epilogue>;
  static constexpr TileShape shape = Setup::shape;

  /// A tile's bias, spread over a warp. It is loaded a tile ahead.
  struct Bias {
    Pair<T> at[(shape.columns + 63) / 64];
  };

  [[nodiscard]] uint32_t turn_of(int group) const { return stages_.spare_barrier(group); }
  [[nodiscard]] int first_band() const { return shape.takes_turns ? 0 : group_ * shape.bands; }

  /// That of this warp's rows. Past the last tile it is that of the first.
  [[nodiscard]] Place own_place(int tile) const {
    Place place = walk_.place_of(tile < walk_.tiles() ? tile : 0);
    place.row += first_band() * 64 + warp_ % 4 * 16;
    return place;
  }

  [[nodiscard]] Bias bias_at(const Place& place) const {
    Bias bias{};
    REEL_UNROLL
    for (int i = 0; i < (shape.columns + 63) / 64; ++i) {
      const int column = place.column + 64 * i + 2 * lane_;
      if (Setup::has_bias && column < problem_.columns)
        bias.at[i] = static_cast<const Pair<T>*>(problem_.bias)[column / 2];
    }
    return bias;
  }

  /// Each pair of columns comes from the lane that has it.
  void start_from(const Bias& bias, Sums& sums) const {
    REEL_UNROLL
    for (int eight = 0; eight < shape.columns / 8; ++eight) {
      const int bits = lane_ / 4 * 4 ^ eight % 8 * 4;
      const Pair<T>& spread = bias.at[eight / 8];
      const float own[] = {Setup::has_bias ? Machine::exchange(float{spread.at[0]}, bits) : 0,
                           Setup::has_bias ? Machine::exchange(float{spread.at[1]}, bits) : 0};
      REEL_UNROLL
      for (int i = 0; i < 4 * shape.bands; ++i) sums[i / 4][4 * eight + i % 4] = own[i % 2];
    }
    Stages::fence(sums);
  }

  template <int Steps>
  void multiply_stages(Sums& sums, int count) {
    REEL_ROLLED
    for (; count > 0; --count) stages_.template multiply<Steps>(sums, first_band());
  }

  void multiply_tile(Sums& sums, int taps) {
    if constexpr (Setup::last_steps == 4) {
      multiply_stages<1>(sums, Setup::short_terms);
      multiply_stages<4>(sums, taps * walk_.stages_per_tap() - Setup::short_terms);
    } else {
      REEL_ROLLED
      for (int tap = 0; tap < taps; ++tap) {
        multiply_stages<4>(sums, walk_.stages_per_tap() - 1);
        stages_.template multiply<Setup::last_steps>(sums, first_band());
      }
    }
  }

  void compute(Store& store) {
    if (shape.takes_turns && group_ == 1) stages_.skip(walk_.stages_of(Machine::block()));
    uint32_t turn = group_ ^ 1;
    const int step = (shape.takes_turns ? 2 : 1) * Machine::blocks();
    int tile = Machine::block() + (shape.takes_turns ? group_ * Machine::blocks() : 0);
    Place next = own_place(tile);
    Bias bias = bias_at(next);
    for (; tile < walk_.tiles(); tile += step) {
      const Place own = next;
      store.prefetch_sides(own);
      typename Store::HeldSides held;
      store.load_first_sides(held, own);
      Sums sums;
      start_from(bias, sums);

      if (shape.takes_turns) Machine::wait(turn_of(group_), turn);
      turn ^= 1;
      multiply_tile(sums, walk_.taps_at(own));
      if (Setup::has_phases) Machine::sync_warp();  // A phase may have no taps, and so no products that do this.
      if (shape.takes_turns && lane_ == 0) Machine::arrive(turn_of(group_ ^ 1));
      next = own_place(tile + step);
      bias = bias_at(next);
      stages_.finish(sums);
      if (shape.takes_turns && tile + Machine::blocks() < walk_.tiles())
        stages_.skip(walk_.stages_of(tile + Machine::blocks()));
      Transform<Machine, Setup>::apply(sums, problem_, own);
      store.store(sums, own, held);
    }
  }

  /// The products run by themselves, so between their stages a warp has time to store the tile before.
  void compute_storing_late(Store& store) {
    static_assert(!shape.takes_turns && !Setup::has_phases && Setup::last_steps == 4);
    Place own = own_place(Machine::block());
    Place finished{};
    Bias bias = bias_at(own);
    typename Store::Results parked{};
    Sums sums;
    const uint32_t whole_stages = walk_.taps_at(own) * walk_.stages_per_tap() - Setup::short_terms;
    for (int tile = Machine::block();; tile += Machine::blocks()) {
      const bool is_last = tile + Machine::blocks() >= walk_.tiles();
      if (is_last) store.prefetch_sides(own);
      start_from(bias, sums);
      multiply_stages<1>(sums, Setup::short_terms);
      int done = 0;
      const auto multiply_until = [&](int due) {
        multiply_stages<4>(sums, due - done);
        done = due;
      };
      if (tile != Machine::block()) {
        store.store_parked(parked, finished,
                           [&](uint32_t pause) { multiply_until((pause + 1) * whole_stages / (Store::pauses + 1)); });
      }
      multiply_until(whole_stages);
      finished = own;
      own = own_place(tile + Machine::blocks());
      bias = bias_at(own);
      stages_.finish(sums);
      if (is_last) break;
      store.park(parked, sums);
    }
    typename Store::HeldSides held;
    store.load_first_sides(held, finished);
    store.store(sums, finished, held);
  }

  const Problem& problem_;
  TileWalk<Machine, Setup, shape.keeps_columns(Epilogue::sums)> walk_{problem_};
  Stages stages_;
  int warp_ = Machine::warp();
  int lane_ = Machine::thread() % 32;
  int group_ = warp_ / 4 - 1;
};

}  // namespace reel::detail::tile
