#pragma once

#include "reel/ops/attention/cuda/tile_walk.kernel.h"

namespace reel::detail::tile {

/// Attention with a running softmax. One warpgroup's exponentials run beside the other's products.
template <class Machine, class Setup>
class AttentionForward : AttentionWalk<Machine, Setup, forward_stages.rows, false> {
  using Walk = AttentionWalk<Machine, Setup, forward_stages.rows, false>;
  using Tile = typename Walk::Tile;
  using Walk::problem;
  static constexpr int step_keys = forward_stages.rows;

 public:
  explicit AttentionForward(const Attention& attention) : Walk(attention) {}

  template <class Map>
  void run(const Map* maps) {
    this->walk(
        maps,
        [&](const Tile& tile) {
          this->load_resident(maps[Attention::query], tile);
          this->load_steps(maps[Attention::key], maps[Attention::value], tile, tile.head / problem().group);
        },
        [&](const Tile& tile) { compute(maps, tile); });
  }

 private:
  /// Of one row so far, in base 2.
  struct Softmax {
    float largest = -0x1.fffffeP127F;  ///< finite, so that a step with no visible key gives no NaN
    float sum = 0;                     ///< this thread's part
    float decay = 1;                   ///< what the last step makes of all before it
  };

  /// Turns the scores into weights, which are not yet normalised. The maximum passes over a NaN, but the sum does not.
  void exponentiate(float (&scores)[step_keys / 2], Softmax (&rows)[2]) const {
    const float scale = problem().scale * log2_of_e;
    const auto larger = [](float a, float b) { return Machine::larger(a, b); };
    // Four independent chains for each row.
    float parts[8];
    REEL_UNROLL
    for (int i = 0; i < step_keys / 2; ++i) parts[i % 8] = i < 8 ? scores[i] : larger(parts[i % 8], scores[i]);
    REEL_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float* own = parts + 2 * half;
      const float of_step = Walk::across_row(larger(larger(own[0], own[1]), larger(own[4], own[5])), larger);
      const float largest = larger(rows[half].largest, of_step * scale);
      rows[half].decay = Machine::exp2(rows[half].largest - largest);
      rows[half].largest = largest;
      rows[half].sum *= rows[half].decay;
    }
    REEL_UNROLL
    for (int i = 0; i < step_keys / 2; ++i) {
      Softmax& row = rows[Walk::row_half_of(i)];
      scores[i] = Machine::exp2(scores[i] * scale - row.largest);
      row.sum += scores[i];
    }
  }

  template <class Map>
  void compute(const Map* maps, const Tile& tile) {
    uint32_t queries[widest_head / 4];
    this->take_resident(queries);
    float out[widest_head / 2]{};
    uint32_t weights[step_keys / 4]{};
    Softmax rows[2];
    uint32_t held = Walk::no_stage;

    const auto step = [&]<bool IsFirst>(uint32_t stage, int first_key) {
      float scores[step_keys / 2];
      Walk::begin_products(out);
      Walk::find_scores(scores, queries, this->operand_at(stage, 0));
      if (!IsFirst) Walk::add_weighted_sum(out, weights, this->operand_at(held, 1));
      const auto bias = this->bias_of(tile, tile.head, first_key);
      Walk::template await<IsFirst ? 0 : 1>(scores);
      bias.add_to(scores);
      this->hide_unseen(scores, tile, first_key);
      exponentiate(scores, rows);
      this->drop(tile, tile.head, first_key, [&](int i, bool is_kept) { scores[i] = is_kept ? scores[i] : 0; });
      if (!IsFirst) {
        Walk::template await<0>(out);
        this->release(held);
        REEL_UNROLL
        for (int i = 0; i < widest_head / 2; ++i) out[i] *= rows[Walk::row_half_of(i)].decay;
      }
      Walk::round(weights, scores);
    };
    this->take_steps(tile, held, step);
    this->finish_steps(held, out, weights, 1);

    const float sums[] = {Walk::sum_of_row(rows[0].sum), Walk::sum_of_row(rows[1].sum)};
    const auto inverse = [&](float sum) { return sum == 0 ? 0 : Machine::reciprocal(sum) * this->kept_scale(); };
    this->store(maps, 0, tile, out, inverse(sums[0]), inverse(sums[1]));

    const int half = this->lane() % 4;
    const int query = this->row_of(tile, half);
    const float sum = half == 0 ? sums[0] : sums[1];
    const float log = ((half == 0 ? rows[0].largest : rows[1].largest) + Machine::log2(sum)) * (1 / log2_of_e);
    if (problem().statistics != nullptr && half < 2 && query < problem().queries) {
      problem().statistics[this->head_number(tile, tile.head) * problem().queries + query] =
          sum == 0 ? math::infinity<float>() : log;
    }
  }
};

}  // namespace reel::detail::tile
