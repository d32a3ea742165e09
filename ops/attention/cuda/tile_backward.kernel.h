#pragma once

#include "reel/ops/attention/cuda/tile_walk.kernel.h"

// Attention's backward pass as two kernels, which both find the weights again. That is seven products for five, but
// every sum stays in registers: there are no atomics, no float32 copy of a gradient, and the results repeat.
namespace reel::detail::tile {

/// It runs first, and leaves the terms of each query.
template <class Machine, class Setup>
class QueryGradient : AttentionWalk<Machine, Setup, backward_stages.rows, false> {
  using Walk = AttentionWalk<Machine, Setup, backward_stages.rows, false>;
  using Tile = typename Walk::Tile;
  using Rows = uint32_t[widest_head / 4];
  using Walk::problem;
  static constexpr int step_keys = backward_stages.rows;

 public:
  explicit QueryGradient(const Attention& attention) : Walk(attention) {}

  template <class Map>
  void run(const Map* maps) {
    this->walk(
        maps,
        [&](const Tile& tile) {
          this->load_resident(maps[Attention::out_grad], tile);
          this->load_resident(maps[Attention::out], tile);
          this->load_resident(maps[Attention::query], tile);
          this->load_steps(maps[Attention::key], maps[Attention::value], tile, tile.head / problem().group);
        },
        [&](const Tile& tile) { compute(maps, tile); });
  }

 private:
  /// The mean of the weights' gradients is the output times its gradient.
  void take_means(float (&means)[2], const Rows& out_grads) {
    Rows outs;
    this->take_resident(outs);
    REEL_UNROLL
    for (int i = 0; i < widest_head / 2; ++i) {
      using Two = Pair<typename Walk::T>;
      means[Walk::row_half_of(i)] +=
          float{bits_as<Two>(outs[i / 2]).at[i % 2]} * float{bits_as<Two>(out_grads[i / 2]).at[i % 2]};
    }
    REEL_UNROLL
    for (float& mean : means) mean = Walk::sum_of_row(mean);
  }

  void store_bias_grad(const uint32_t (&pairs)[step_keys / 4], const Tile& tile, int first_key) const {
    const int64_t first_row = this->head_number(tile, tile.head) * problem().queries;
    const int64_t stride = Attention::bias_grad_stride(problem().keys);
    REEL_UNROLL
    for (int i = 0; i < step_keys / 4; ++i) {
      const int query = this->row_of(tile, i % 2);
      const int key = first_key + i / 2 * 8 + this->lane() % 4 * 2;
      if (query >= problem().queries || key >= problem().keys) continue;
      using Two = Pair<typename Walk::T>;
      Two& to = static_cast<Two*>(problem().bias_grad)[((first_row + query) * stride + key) / 2];
      if (key + 1 < problem().keys) {
        to = bits_as<Two>(pairs[i]);
      } else {
        to.at[0] = bits_as<Two>(pairs[i]).at[0];
      }
    }
  }

  template <class Map>
  void compute(const Map* maps, const Tile& tile) {
    const int64_t head = this->head_number(tile, tile.head);
    float offsets[2];
    REEL_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int query = math::minimum(this->row_of(tile, half), problem().queries - 1);
      offsets[half] = problem().statistics[head * problem().queries + query];
    }
    Rows out_grads;
    Rows queries;
    float means[2]{};
    this->take_resident(out_grads);
    take_means(means, out_grads);
    this->take_resident(queries);

    REEL_UNROLL
    for (int half = 0; half < 2; ++half)
      offsets[half] =
          this->row_of(tile, half) < problem().queries ? -offsets[half] * log2_of_e : -math::infinity<float>();

    const float scale = problem().scale * log2_of_e;
    float query_grads[widest_head / 2]{};
    uint32_t score_grads[step_keys / 4]{};
    uint32_t held = Walk::no_stage;
    const auto step = [&]<bool IsFirst>(uint32_t stage, int first_key) {
      float scores[step_keys / 2];
      float grads[step_keys / 2];
      Walk::begin_products(query_grads);
      Walk::find_scores(scores, queries, this->operand_at(stage, 0));
      Walk::find_scores(grads, out_grads, this->operand_at(stage, 1));
      if (!IsFirst) Walk::add_weighted_sum(query_grads, score_grads, this->operand_at(held, 0));
      const auto bias = this->bias_of(tile, tile.head, first_key);
      Walk::template await<IsFirst ? 1 : 2>(scores);
      this->pass_turn();
      bias.add_to(scores);
      this->hide_unseen(scores, tile, first_key);
      REEL_UNROLL
      for (int i = 0; i < step_keys / 2; ++i)
        scores[i] = Machine::exp2(scores[i] * scale + offsets[Walk::row_half_of(i)]);
      Walk::template await<0>(grads, query_grads);
      if (!IsFirst) this->release(held);
      this->drop(tile, tile.head, first_key, [&](int i, bool is_kept) { grads[i] = is_kept ? grads[i] : 0; });
      REEL_UNROLL
      for (int i = 0; i < step_keys / 2; ++i)
        grads[i] = scores[i] * (grads[i] * this->kept_scale() - means[Walk::row_half_of(i)]);
      Walk::round(score_grads, grads);
      if (Setup::bias == Bias::for_each_score && problem().bias_grad != nullptr)
        store_bias_grad(score_grads, tile, first_key);
    };
    this->take_steps(tile, held, step);
    this->finish_steps(held, query_grads, score_grads, 0);

    this->store(maps, 0, tile, query_grads, problem().scale, problem().scale);

    // Each of a row's four threads stores one of the four terms.
    const bool is_upper = this->lane() % 2 == 0;
    const bool is_mean = this->lane() % 4 >= 2;
    const int query = this->row_of(tile, this->lane() % 2);
    QueryTerms& terms = this->terms_of(head)[query / 64];
    (is_mean ? terms.means : terms.offsets)[QueryTerms::position_of(query)] =
        is_mean ? (is_upper ? means[0] : means[1]) : (is_upper ? offsets[0] : offsets[1]);
  }
};

/// The scores are transposed here, so that they are the left factors of both gradients. The queries of all heads that
/// share the keys stream past.
template <class Machine, class Setup>
class KeyValueGradients : AttentionWalk<Machine, Setup, backward_stages.rows, true> {
  using Walk = AttentionWalk<Machine, Setup, backward_stages.rows, true>;
  using Tile = typename Walk::Tile;
  using Walk::problem;
  static constexpr int step_queries = backward_stages.rows;

 public:
  explicit KeyValueGradients(const Attention& attention) : Walk(attention) {}

  template <class Map>
  void run(const Map* maps) {
    this->walk(
        maps,
        [&](const Tile& tile) {
          this->load_resident(maps[Attention::key], tile);
          this->load_resident(maps[Attention::value], tile);
          REEL_ROLLED
          for (int head = tile.head * problem().group; head < (tile.head + 1) * problem().group; ++head) {
            this->load_steps(maps[Attention::query], maps[Attention::out_grad], tile, head,
                             this->terms_of(this->head_number(tile, head)));
          }
        },
        [&](const Tile& tile) { compute(maps, tile); });
  }

 private:
  /// One of the arrays in QueryTerms, for this thread's columns.
  struct Terms {
    float at[step_queries / 4];

    [[nodiscard]] float of_sum(int i) const { return at[i / 4 * 2 + i % 2]; }
  };

  [[nodiscard]] Terms load_terms(uint32_t stage, int array) const {
    Terms terms;
    REEL_UNROLL
    for (int i = 0; i < step_queries / 16; ++i) {
      const Chunk chunk =
          Machine::load_chunk(this->terms_at(stage) + (16 * array + 4 * i + this->lane() % 4) * chunk_bytes);
      REEL_UNROLL
      for (int word = 0; word < 4; ++word) terms.at[4 * i + word] = bits_as<float>(chunk.word[word]);
    }
    return terms;
  }

  template <class Map>
  void compute(const Map* maps, const Tile& tile) {
    uint32_t keys[widest_head / 4];
    uint32_t values[widest_head / 4];
    this->take_resident(keys);
    this->take_resident(values);

    const float scale = problem().scale * log2_of_e;
    float key_grads[widest_head / 2]{};
    float value_grads[widest_head / 2]{};
    uint32_t score_grads[step_queries / 4]{};
    int head = tile.head * problem().group;
    uint32_t held = Walk::no_stage;
    const auto step = [&]<bool IsFirst>(uint32_t stage, int first_query) {
      // They come as early as the registers allow.
      constexpr bool is_plain = Setup::bias == Bias::none && !Setup::drops;
      Terms offsets;
      Terms means;
      if (is_plain) offsets = load_terms(stage, 0), means = load_terms(stage, 1);
      float scores[step_queries / 2];
      float grads[step_queries / 2];
      Walk::begin_products(key_grads);
      Walk::find_scores(scores, keys, this->operand_at(stage, 0));
      Walk::find_scores(grads, values, this->operand_at(stage, 1));
      if (!IsFirst) Walk::add_weighted_sum(key_grads, score_grads, this->operand_at(held, 0));
      const auto bias = this->bias_of(tile, head, first_query);
      Walk::template await<IsFirst ? 1 : 2>(scores);
      this->pass_turn();
      bias.add_to(scores);
      if (!is_plain) offsets = load_terms(stage, 0);
      this->hide_unseen(scores, tile, first_query);
      REEL_UNROLL
      for (int i = 0; i < step_queries / 2; ++i) scores[i] = Machine::exp2(scores[i] * scale + offsets.of_sum(i));
      Walk::template await<0>(grads, key_grads);
      if (!IsFirst) this->release(held);
      float kept[step_queries / 2];
      this->drop(tile, head, first_query, [&](int i, bool is_kept) {
        kept[i] = is_kept ? scores[i] : 0;
        grads[i] = is_kept ? grads[i] : 0;
      });
      uint32_t weights[step_queries / 4];
      Walk::round(weights, Setup::drops ? kept : scores);
      Walk::begin_products(value_grads);
      Walk::add_weighted_sum(value_grads, weights, this->operand_at(stage, 1));
      if (!is_plain) means = load_terms(stage, 1);
      REEL_UNROLL
      for (int i = 0; i < step_queries / 2; ++i)
        grads[i] = scores[i] * (grads[i] * this->kept_scale() - means.of_sum(i));
      Walk::round(score_grads, grads);
      Walk::template await<0>(value_grads);
    };
    REEL_ROLLED
    for (; head < (tile.head + 1) * problem().group; ++head) this->take_steps(tile, held, step);
    this->finish_steps(held, key_grads, score_grads, 0);
    this->store(maps, 0, tile, key_grads, problem().scale, problem().scale);
    this->store(maps, 1, tile, value_grads, this->kept_scale(), this->kept_scale());
  }
};

}  // namespace reel::detail::tile
