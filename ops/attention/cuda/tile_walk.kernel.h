#pragma once

#include "reel/backend/cuda/tile/ring.kernel.h"
#include "reel/backend/portable/math.kernel.h"
#include "reel/ops/attention/cuda/tile_bias.kernel.h"
#include "reel/ops/attention/cuda/tile_dropout.kernel.h"

// What the three kernels for attention share. A warpgroup keeps 64 *rows* of the scores, and steps through their
// *columns*. The rows are queries, or keys in the kernel that finds the gradients of keys and values.
//
//   Setup   Element, bias, drops, and multiply<Adds, IsTransposed>(sums, a, b) for a wgmma whose `a` is four registers
namespace reel::detail::tile {

/// Row r sees column c if that exists, and c - r is between two bounds.
struct Band {
  int lowest;
  int highest;
  int columns;

  struct Steps {
    int first;
    int end;
  };

  /// The steps of `width` columns of which those rows see any.
  [[nodiscard]] Steps steps(int first_row, int rows, int width) const {
    const int first = math::maximum(first_row + lowest, 0);
    const int last = last_seen(first_row + rows - 1);
    return first > last ? Steps{0, 0} : Steps{first / width, last / width + 1};
  }
  [[nodiscard]] int last_seen(int row) const { return math::minimum(row + highest, columns - 1); }
};

template <class Machine, class Setup, int StepColumns, bool AreRowsKeys>
class AttentionWalk {
 protected:
  using T = typename Setup::Element;
  static constexpr AttentionStages stages{StepColumns};

  // In an array of sums, a thread has two neighbouring columns of every eight, in rows lane / 4 and lane / 4 + 8 of its
  // warp's 16. Rounded, and two to a word, they are the left factor of a product.
  template <int Columns>
  using Sums = float[Columns / 2];
  template <int Columns>
  using Factor = uint32_t[Columns / 4];

  static constexpr int row_half_of(int sum) { return sum / 2 % 2; }

  /// Resident rows.
  struct Tile {
    int item;
    int head;
    int first_row;
    Band band;
  };

  static constexpr uint32_t no_stage = ~0U;

  explicit AttentionWalk(const Attention& problem) : problem_(problem) {}

  /// For each of the block's tiles, one thread calls `load`, and two warpgroups call `compute`.
  template <class Map, class Load, class Compute>
  void walk(const Map* maps, const Load& load, const Compute& compute) {
    if (Machine::thread() == 0) ring_.set_up(1, 8);
    if (warp_ == 1 && lane_ < Attention::operands) Machine::prefetch_map(maps[lane_]);
    Machine::sync_block();
    Machine::await_earlier_kernels();
    if (warp_ < 4) {
      Machine::shed_registers();
      if (warp_ == 0 && Machine::is_elected()) for_each_tile(load);
    } else {
      Machine::claim_registers();
      if (Setup::drops) seed_ = *problem_.seed;
      if (warp_ >= 8) pass_turn();
      for_each_tile(compute);
      if (lane_ == 0) Machine::await_stores();
    }
  }

  [[nodiscard]] int tiles_of(int rows) const { return (rows + resident_rows - 1) / resident_rows; }
  [[nodiscard]] Band::Steps steps_of(const Tile& tile) const {
    return tile.band.steps(tile.first_row, resident_rows, StepColumns);
  }
  /// One of this thread's two rows.
  [[nodiscard]] int row_of(const Tile& tile, int half) const { return warp_row(tile) + lane_ / 4 + 8 * half; }
  /// Of the query's head among all, in arrays such as the statistics.
  [[nodiscard]] int64_t head_number(const Tile& tile, int head) const {
    return int64_t{tile.item} * problem_.heads + head;
  }

  [[nodiscard]] QueryTerms* terms_of(int64_t head) const {
    return problem_.terms + head * tiles_of(problem_.queries) * (resident_rows / 64);
  }

  [[nodiscard]] uint32_t operand_at(uint32_t stage, int number) const {
    return memory_ + stage * stages.stage_bytes() + number * StepColumns * line_bytes;
  }
  [[nodiscard]] uint32_t terms_at(uint32_t stage) const {
    return memory_ + stages.terms_offset() + stage * AttentionStages::terms_bytes;
  }

  /// The resident rows pass through the ring too, so those of the next tile arrive during this one.
  template <class Map>
  void load_resident(const Map& map, const Tile& tile) {
    const uint32_t stage = ring_.fill(2 * band_bytes);
    REEL_UNROLL
    for (int band = 0; band < 2; ++band) {
      Machine::copy_rows(operand_at(stage, 0) + band * band_bytes, map, ring_.filled(stage), tile.first_row + 64 * band,
                         tile.head, tile.item);
    }
  }

  /// `terms` are those of the head's queries, if the rows are keys.
  template <class Map>
  void load_steps(const Map& first, const Map& second, const Tile& tile, int head, const QueryTerms* terms = nullptr) {
    const Band::Steps steps = steps_of(tile);
    REEL_ROLLED
    for (int step = steps.first; step < steps.end; ++step) {
      const uint32_t stage = ring_.fill(stages.stage_bytes() + (AreRowsKeys ? AttentionStages::terms_bytes : 0));
      REEL_UNROLL
      for (int i = 0; i < 2 * StepColumns / 64; ++i) {
        Machine::copy_rows(operand_at(stage, i % 2) + i / 2 * band_bytes, i % 2 == 0 ? first : second,
                           ring_.filled(stage), step * StepColumns + i / 2 * 64, head, tile.item);
      }
      if constexpr (AreRowsKeys) {
        Machine::copy_bytes(terms_at(stage), terms + step, AttentionStages::terms_bytes, ring_.filled(stage));
      }
    }
  }

  void take_resident(Factor<widest_head>& rows) {
    const uint32_t stage = ring_.take();
    REEL_UNROLL
    for (int step = 0; step < widest_head / 16; ++step)
      Machine::load_matrices(rows + 4 * step, in_own_lines(operand_at(stage, 0), step));
    Machine::sync_warp();
    release(stage);
  }

  /// Calls `visit<IsFirst>(stage, first_column)` for each step that this warpgroup's rows see. The last product of a
  /// step starts with those of the next, so that the warpgroup waits only once for all. So each call but a tile's first
  /// must start that of the stage `held`, and release it.
  template <class Visit>
  void take_steps(const Tile& tile, uint32_t& held, const Visit& visit) {
    const Band::Steps all = steps_of(tile);
    Band::Steps own = tile.band.steps(group_row(tile), 64, StepColumns);
    if (own.first == own.end) own = {all.first, all.first};
    pass_over(own.first - all.first);
    if (held == no_stage && own.first < own.end) {
      held = ring_.take();
      await_turn();
      visit.template operator()<true>(held, own.first++ * StepColumns);
    }
    REEL_ROLLED
    for (int column = own.first * StepColumns; column < own.end * StepColumns; column += StepColumns) {
      const uint32_t stage = ring_.take();
      await_turn();
      visit.template operator()<false>(stage, column);
      held = stage;
    }
    pass_over(all.end - own.end);
  }

  /// The last product of a tile.
  void finish_steps(uint32_t held, Sums<widest_head>& sums, const Factor<StepColumns>& factor, int operand) {
    if (held == no_stage) return;
    begin_products(sums);
    add_weighted_sum(sums, factor, operand_at(held, operand));
    await<0>(sums);
    release(held);
  }

  /// The warpgroups take turns to start their products, or else both would wait for the tensor cores at once. Each step
  /// of the backward pass calls this, once its scores are there.
  void pass_turn() const {
    if (takes_turns) Machine::pass_turn(2 - warp_ / 4);
  }

  void release(uint32_t stage) const {
    if (lane_ == 0) Machine::arrive(ring_.emptied(stage));
  }

  /// `sums` are those that the products will add to.
  template <class... Arrays>
  static void begin_products(Arrays&... sums) {
    (fence(sums), ...);
    Machine::begin_products();
  }

  /// scores = rows @ streamed.t()
  static void find_scores(Sums<StepColumns>& scores, const Factor<widest_head>& rows, uint32_t streamed) {
    Setup::template multiply<false, false>(scores, rows, descriptor<false>(streamed, 0));
    REEL_UNROLL
    for (int step = 1; step < widest_head / 16; ++step)
      Setup::template multiply<true, false>(scores, rows + 4 * step, descriptor<false>(streamed, step));
    Machine::commit_products();
  }

  /// sums += weights @ streamed
  static void add_weighted_sum(Sums<widest_head>& sums, const Factor<StepColumns>& weights, uint32_t streamed) {
    REEL_UNROLL
    for (int step = 0; step < StepColumns / 16; ++step)
      Setup::template multiply<true, true>(sums, weights + 4 * step, descriptor<true>(streamed, step));
    Machine::commit_products();
  }

  /// Until only the last `Pending` products run, which must not include those of `sums`.
  template <int Pending, class... Arrays>
  static void await(Arrays&... sums) {
    Machine::template await_products<Pending>();
    (fence(sums), ...);
  }

  template <int Count>
  static void fence(float (&sums)[Count]) {
    REEL_UNROLL
    for (float& sum : sums) Machine::fence(sum);
  }

  template <int Words>
  static void round(uint32_t (&factor)[Words], const float (&sums)[2 * Words]) {
    REEL_UNROLL
    for (int i = 0; i < Words; ++i)
      factor[i] = bits_as<uint32_t>(Machine::template rounded<T>(sums[2 * i], sums[2 * i + 1]));
  }

  /// Over the four threads that have a row.
  template <class Fold>
  static float across_row(float value, const Fold& fold) {
    value = fold(value, Machine::exchange(value, 1));
    return fold(value, Machine::exchange(value, 2));
  }
  static float sum_of_row(float value) {
    return across_row(value, [](float a, float b) { return a + b; });
  }

  /// `head` is that of the queries.
  [[nodiscard]] StepBias<Machine, Setup, StepColumns, AreRowsKeys> bias_of(const Tile& tile, int head,
                                                                           int first_column) const {
    return {problem_, tile.item, head, row_of(tile, 0), first_column + lane_ % 4 * 2};
  }

  /// Calls `visit(i, is_kept)` for each of a step's sums, if there is dropout.
  template <class Visit>
  void drop(const Tile& tile, int head, int first_column, const Visit& visit) const {
    if constexpr (Setup::drops) {
      WeightDropout<Machine, AreRowsKeys>(problem_, seed_ + head_number(tile, head), warp_row(tile))
          .template for_each<StepColumns>(first_column, visit);
    }
  }
  [[nodiscard]] float kept_scale() const { return Setup::drops ? problem_.kept_scale : 1; }

  void hide_unseen(Sums<StepColumns>& scores, const Tile& tile, int first_column) const {
    const Band& band = tile.band;
    const bool hides_early = first_column < warp_row(tile) + 15 + band.lowest;
    const bool hides_late = first_column > band.last_seen(warp_row(tile)) - (StepColumns - 1);
    const int own = first_column + lane_ % 4 * 2;
    const auto hide = [&](const auto& is_unseen) {
      REEL_UNROLL
      for (int i = 0; i < StepColumns / 2; ++i)
        scores[i] = is_unseen(row_of(tile, row_half_of(i)), i / 4 * 8 + i % 2) ? -math::infinity<float>() : scores[i];
    };
    if (hides_early) hide([&](int row, int column) { return column < row + band.lowest - own; });
    if (hides_late) hide([&](int row, int column) { return column > band.last_seen(row) - own; });
  }

  /// Through shared memory. The copy engine leaves out what lies beyond the tensor.
  template <class Map>
  void store(const Map* maps, int result, const Tile& tile, Sums<widest_head>& sums, float upper_factor,
             float lower_factor) const {
    REEL_UNROLL
    for (int i = 0; i < widest_head / 2; ++i) sums[i] *= row_half_of(i) == 0 ? upper_factor : lower_factor;
    Factor<widest_head> words;
    round(words, sums);
    const uint32_t lines = memory_ + AttentionStages::ring_bytes + result * resident_rows * line_bytes;
    if (result == 0 && lane_ == 0) Machine::await_stores();
    Machine::sync_warp();
    REEL_UNROLL
    for (int step = 0; step < widest_head / 16; ++step)
      Machine::store_matrices(in_own_lines(lines, step), words + 4 * step);
    Machine::show_to_copy_engine();
    if (lane_ == 0) {
      Machine::store_rows(maps[Attention::result + result], lines + (warp_ - 4) * TileShape::piece_bytes,
                          warp_row(tile), tile.head, tile.item);
    }
  }

  [[nodiscard]] const Attention& problem() const { return problem_; }
  [[nodiscard]] int lane() const { return lane_; }

 private:
  /// The forward pass is bound by its exponentials, and gains nothing by turns.
  static constexpr bool takes_turns = StepColumns == backward_stages.rows;

  [[nodiscard]] int group_row(const Tile& tile) const { return tile.first_row + (warp_ / 4 - 1) * 64; }
  [[nodiscard]] int warp_row(const Tile& tile) const { return tile.first_row + (warp_ - 4) * 16; }
  /// The row that this thread names, of the matrices that hold 16 columns of its warp's lines.
  [[nodiscard]] uint32_t in_own_lines(uint32_t lines, int step) const {
    return lines + swizzled_offset((warp_ - 4) * 16 + lane_ % 16, (2 * step + lane_ / 16) * chunk_bytes);
  }

  void await_turn() const {
    if (takes_turns) Machine::await_turn(warp_ / 4 - 1);
  }

  /// Stages that only the other warpgroup needs.
  void pass_over(int count) {
    REEL_ROLLED
    for (; count > 0; --count) {
      const uint32_t stage = ring_.take();
      await_turn();
      pass_turn();
      Machine::sync_warp();
      release(stage);
    }
  }

  [[nodiscard]] Band band_of(int item) const {
    const auto length = [&](const int32_t* lengths, int whole) {
      return lengths == nullptr ? whole : math::minimum(math::maximum(lengths[item], 0), whole);
    };
    const int queries = length(problem_.query_lengths, problem_.queries);
    const int keys = length(problem_.key_lengths, problem_.keys);
    const int shift = problem_.align_last != 0 ? keys - queries : 0;
    const int lowest = shift - problem_.keys_before;
    const int highest = shift + problem_.keys_after;
    return AreRowsKeys ? Band{-highest, -lowest, queries} : Band{lowest, highest, keys};
  }

  /// Blocks that run together take the tiles of a few heads, whose streamed rows then stay in the L2 cache.
  template <class Visit>
  void for_each_tile(const Visit& visit) const {
    const int heads = AreRowsKeys ? problem_.heads / problem_.group : problem_.heads;
    const int tiles = tiles_of(AreRowsKeys ? problem_.keys : problem_.queries);
    const int jobs = problem_.pairs_tiles != 0 ? (tiles + 1) / 2 : tiles;
    // Counting with carries spares each tile its divisions.
    struct Job {
      int item;
      int head;
      int first;
    };
    const auto numbered = [&](uint32_t number) {
      return Job{static_cast<int>(number / jobs / heads), static_cast<int>(number / jobs % heads),
                 static_cast<int>(number % jobs)};
    };
    const Job stride = numbered(Machine::blocks());
    REEL_ROLLED
    for (Job job = numbered(Machine::block()); job.item < problem_.batch;) {
      const int last = problem_.pairs_tiles != 0 ? tiles - 1 - job.first : job.first;
      const Band band = band_of(job.item);
      REEL_ROLLED
      for (int tile = job.first; tile <= last; tile += math::maximum(last - job.first, 1))
        visit(Tile{job.item, job.head, tile * resident_rows, band});
      job = {job.item + stride.item, job.head + stride.head, job.first + stride.first};
      if (job.first >= jobs) job.first -= jobs, ++job.head;
      if (job.head >= heads) job.head -= heads, ++job.item;
    }
  }

  const Attention& problem_;
  uint32_t memory_ = aligned_shared_memory<Machine>();
  Ring<Machine, stages.count()> ring_{memory_ + stages.barriers_offset()};
  int warp_ = Machine::warp();
  int lane_ = Machine::thread() % 32;
  uint64_t seed_ = 0;
};

}  // namespace reel::detail::tile
