// A block's scores are held transposed, with its queries across the lanes. The softmax then needs no sum across lanes,
// and the keys and values are read where they lie: only the block's own queries and results are transposed.
#include "reel/ops/attention/cpu/heads.h"

#include "reel/backend/cpu/direct_products.h"
#include "reel/backend/cpu/scratch.h"
#include "reel/backend/cpu/simd_math.h"
#include "reel/tensor/layout.h"

namespace reel::detail::cpu {
namespace {

constexpr int64_t keys_per_block = 96;
constexpr int64_t width = lanes<float>;
constexpr float unseen = -std::numeric_limits<float>::infinity();

struct KeyRange {
  int64_t begin;
  int64_t end;
};

/// The keys that any of the queries [first, end) sees.
KeyRange keys_seen(const Head& head, int64_t first, int64_t end) {
  end = std::min(end, head.filled_queries);
  if (end <= first) return {0, 0};
  const int64_t begin = std::clamp<int64_t>(first + head.first_seen, 0, head.filled_keys);
  return {begin, std::clamp(end + head.last_seen, begin, head.filled_keys)};
}

/// What to subtract from the scores: a query that sees nothing must get weights of 0, not NaN.
[[gnu::always_inline]] inline Floats origin_for(Floats largest) { return largest == unseen ? Floats{} : largest; }

/// A block of queries. Its matrices have a column for each, and `pitch` columns in all.
class Block {
 public:
  Block(const Head& head, int64_t first)
      : head_(head), first_(first), count_(std::min(queries_per_block, head.queries - first)) {
    transpose_in(head.query[first], head.query.stride, queries_.data(), head.size);
  }

  void forward() const {
    const Scratch<float> results(head_.value_size * pitch_);
    Floats largest[queries_per_block / width];
    Floats totals[queries_per_block / width] = {};
    std::fill(std::begin(largest), std::end(largest), splat(unseen));
    for_each_key_block([&](int64_t key, int64_t keys) {
      for (int64_t v = 0; v < pitch_ / width; ++v) {
        float* scores = scores_.data() + v * width;
        Floats top = largest[v];
        for (int64_t j = 0; j < keys; ++j) {
          const Floats score = load(scores + j * pitch_);
          top = score > top ? score : top;  // A NaN reaches the total anyway.
        }
        const Floats origin = origin_for(top);
        const Floats decay = exp(largest[v] - origin);
        Floats total{};
        for (int64_t j = 0; j < keys; ++j) {
          const Floats weight = exp(load(scores + j * pitch_) - origin);
          store(scores + j * pitch_, weight);
          total += weight;
        }
        largest[v] = top;
        totals[v] = totals[v] * decay + total;
        if (key > seen_.begin) scale_columns(results.data() + v * width, head_.value_size, decay);
      }
      add_transposed_product(head_.value, key, keys, head_.value_size, scores_.data(), results.data());
    });

    for (int64_t v = 0; v < pitch_ / width; ++v) {
      const Floats share = totals[v] == 0 ? Floats{} : 1 / totals[v];
      scale_columns(results.data() + v * width, head_.value_size, share);
      for (int64_t i = 0; head_.statistics.data != nullptr && i < std::min(width, count_ - v * width); ++i) {
        head_.statistics[first_ + v * width + i][0] = origin_for(largest[v])[i];
        head_.statistics[first_ + v * width + i][1] = share[i];
      }
    }
    transpose(results.data(), pitch_, head_.out[first_], head_.out.stride, head_.value_size, count_);
  }

  void backward(const HeadGradients& gradients) const {
    const Scratch<float> out_gradients(head_.value_size * pitch_, is_padded());
    const Scratch<float> query_gradients(head_.size * pitch_);
    const Scratch<float> score_gradients(keys_per_block * pitch_, false);
    transpose_in(gradients.out[first_], gradients.out.stride, out_gradients.data(), head_.value_size);
    // Rows that lie far apart would compete for a few cache sets.
    const Scratch<float> query_rows(count_ * head_.size, false);
    const Scratch<float> out_gradient_rows(count_ * head_.value_size, false);
    copy_rows<float>({head_.query[first_], head_.query.stride}, {query_rows.data(), head_.size}, count_, head_.size);
    copy_rows<float>({gradients.out[first_], gradients.out.stride}, {out_gradient_rows.data(), head_.value_size},
                     count_, head_.value_size);
    float origins[queries_per_block] = {};
    float shares[queries_per_block] = {};
    float means[queries_per_block] = {};  // of the weights' gradients, under the weights
    for (int64_t i = 0; i < count_; ++i) {
      origins[i] = head_.statistics[first_ + i][0];
      shares[i] = head_.statistics[first_ + i][1];
      Floats products{};
      for_each_vector<float>(head_.value_size, [&](int64_t c, auto count) {
        products += load(gradients.out[first_ + i] + c, count) * load(head_.out[first_ + i] + c, count);
      });
      means[i] = sum_of_lanes(products);
    }

    for_each_key_block([&](int64_t key, int64_t keys) {
      multiply(head_.value, key, keys, head_.value_size, out_gradients.data(), score_gradients.data(), 1);
      for (int64_t i = 0; i < pitch_; i += width) {
        const Floats origin = load(origins + i);
        const Floats share = load(shares + i);
        const Floats mean = load(means + i);
        for (int64_t at = i; at < keys * pitch_; at += pitch_) {
          const Floats weight = exp(load(scores_.data() + at) - origin) * share;
          store(scores_.data() + at, weight);
          store(score_gradients.data() + at, weight * (load(score_gradients.data() + at) - mean) * head_.scale);
        }
      }
      add_over_queries(scores_.data(), keys, out_gradient_rows.data(), head_.value_size,
                       {gradients.value[key], gradients.value.stride});
      add_over_queries(score_gradients.data(), keys, query_rows.data(), head_.size,
                       {gradients.key[key], gradients.key.stride});
      add_transposed_product(head_.key, key, keys, head_.size, score_gradients.data(), query_gradients.data());
    });
    transpose(query_gradients.data(), pitch_, gradients.query[first_], gradients.query.stride, head_.size, count_);
  }

 private:
  [[nodiscard]] bool is_padded() const { return pitch_ > count_; }

  void transpose_in(const float* rows, int64_t stride, float* target, int64_t size) const {
    transpose(rows, stride, target, pitch_, count_, size);
  }

  void scale_columns(float* columns, int64_t rows, Floats factors) const {
    for (int64_t r = 0; r < rows; ++r) store(columns + r * pitch_, load(columns + r * pitch_) * factors);
  }

  static HeadRows<const float> as_floats(HeadRows<const std::byte> rows) {
    return {reinterpret_cast<const float*>(rows.data), rows.stride / int64_t{sizeof(float)}};
  }

  /// result[keys, queries] = factor * rows[keys, size] @ right[size, queries]
  void multiply(HeadRows<const std::byte> rows, int64_t key, int64_t keys, int64_t size, const float* right,
                float* result, float factor) const {
    const HeadRows<const float> left = as_floats(rows);
    multiply_by_rows<this_isa>({.m = keys,
                                .n = pitch_,
                                .k = size,
                                .a = left[key],
                                .a_row_stride = left.stride,
                                .b = right,
                                .b_leading = pitch_,
                                .c = result,
                                .c_leading = pitch_,
                                .alpha = factor});
  }

  /// result[size, queries] += rows[keys, size]ᵀ @ right[keys, queries]
  void add_transposed_product(HeadRows<const std::byte> rows, int64_t key, int64_t keys, int64_t size,
                              const float* right, float* result) const {
    const HeadRows<const float> left = as_floats(rows);
    multiply_by_rows<this_isa>({.m = size,
                                .n = pitch_,
                                .k = keys,
                                .a = left[key],
                                .a_row_stride = 1,
                                .a_column_stride = left.stride,
                                .b = right,
                                .b_leading = pitch_,
                                .c = result,
                                .c_leading = pitch_,
                                .beta = 1});
  }

  /// result[keys, size] += left[keys, queries] @ rows[queries, size]
  void add_over_queries(const float* left, int64_t keys, const float* rows, int64_t size,
                        HeadRows<float> result) const {
    multiply_by_rows<this_isa>({.m = keys,
                                .n = size,
                                .k = count_,
                                .a = left,
                                .a_row_stride = pitch_,
                                .b = rows,
                                .b_leading = size,
                                .c = result.data,
                                .c_leading = result.stride,
                                .beta = 1});
  }

  void add_bias(int64_t key, int64_t keys) const {
    const Scratch<float> bias(keys * pitch_, is_padded());
    transpose_in(head_.bias[first_] + key, head_.bias.stride, bias.data(), keys);
    for (int64_t at = 0; at < keys * pitch_; at += width)
      store(scores_.data() + at, load(scores_.data() + at) + load(bias.data() + at));
  }

  void hide_unseen(int64_t key, int64_t keys) const {
    const auto in_block = [&](int64_t query) {
      return static_cast<int32_t>(std::clamp<int64_t>(query - first_, 0, count_));
    };
    for (int64_t j = 0; j < keys; ++j) {
      const int32_t begin = in_block(key + j - head_.last_seen);
      const int32_t end = in_block(std::min(key + j - head_.first_seen + 1, head_.filled_queries));
      if (begin == 0 && end == count_) continue;
      for (int32_t i = 0; i < pitch_; i += width) {
        float* scores = scores_.data() + j * pitch_ + i;
        const auto query = lane_numbers<Vector<int32_t>>() + i;
        store(scores, query >= begin ? (query < end ? load(scores) : splat(unseen)) : splat(unseen));
      }
    }
  }

  /// Calls `visit(first key, count)` with the scores of each block of keys.
  template <class Visit>
  void for_each_key_block(const Visit& visit) const {
    for (int64_t key = seen_.begin; key < seen_.end; key += keys_per_block) {
      const int64_t keys = std::min(keys_per_block, seen_.end - key);
      multiply(head_.key, key, keys, head_.size, queries_.data(), scores_.data(), head_.scale);
      if (head_.bias.data != nullptr) add_bias(key, keys);
      hide_unseen(key, keys);
      visit(key, keys);
    }
  }

  const Head head_;
  const int64_t first_;
  const int64_t count_;
  const int64_t pitch_ = round_up(count_, width);
  const KeyRange seen_ = keys_seen(head_, first_, first_ + count_);
  const Scratch<float> queries_{head_.size * pitch_, is_padded()};
  const Scratch<float> scores_{keys_per_block * pitch_, false};
};

/// Turns one query's scores into its weights.
void softmax_in_place(float* scores, const float* bias, int64_t count, float* statistics) {
  Floats top = splat(unseen);
  const auto scores_at = [=](int64_t j, int64_t filled) __attribute__((always_inline)) {
    return lane_numbers<Floats>() < static_cast<float>(filled) ? load(scores + j, filled) : splat(unseen);
  };
  for_each_vector<float>(count, [&](int64_t j, auto filled) {
    if (bias != nullptr) store(scores + j, load(scores + j, filled) + load(bias + j, filled), filled);
    top = maximum(top, scores_at(j, filled));
  });
  const Floats origin = origin_for(splat(fold_lanes(top, [](Floats a, Floats b) { return maximum(a, b); })));
  Floats totals{};
  for_each_vector<float>(count, [&](int64_t j, auto filled) {
    const Floats weights = exp(scores_at(j, filled) - origin);
    store(scores + j, weights, filled);
    totals += weights;
  });
  const float total = sum_of_lanes(totals);
  const float share = total == 0 ? 0 : 1 / total;
  for_each_vector<float>(count,
                         [=](int64_t j, auto filled) { store(scores + j, load(scores + j, filled) * share, filled); });
  if (statistics == nullptr) return;
  statistics[0] = origin[0];
  statistics[1] = share;
}

}  // namespace

template <Isa isa>
void attend_block(const Head& head, int64_t first) {
  Block(head, first).forward();
}

template <Isa isa>
void attend_block_backward(const Head& head, const HeadGradients& gradients, int64_t first) {
  Block(head, first).backward(gradients);
}

template <Isa isa>
void attend_as_one(const Head& head, int64_t position) {
  const auto [begin, end] = keys_seen(head, position, position + 1);
  const int64_t keys = end - begin;
  const int64_t bytes = element_size(head.key_dtype);
  const Scratch<float> scores(head.queries * keys, false);
  multiply_by_columns<isa>({.m = head.queries,
                            .n = keys,
                            .k = head.size,
                            .a = head.query.data,
                            .a_row_stride = head.query.stride,
                            .b = head.key[begin],
                            .b_leading = head.key.stride / bytes,
                            .b_dtype = head.key_dtype,
                            .c = scores.data(),
                            .c_leading = keys,
                            .alpha = head.scale});
  for (int64_t i = 0; i < head.queries; ++i) {
    softmax_in_place(scores.data() + i * keys, head.bias.data != nullptr ? head.bias[i] + begin : nullptr, keys,
                     head.statistics.data != nullptr ? head.statistics[i] : nullptr);
  }
  multiply_by_rows<isa>({.m = head.queries,
                         .n = head.value_size,
                         .k = keys,
                         .a = scores.data(),
                         .a_row_stride = keys,
                         .b = head.value[begin],
                         .b_leading = head.value.stride / bytes,
                         .b_dtype = head.key_dtype,
                         .c = head.out.data,
                         .c_leading = head.out.stride});
}

template void attend_block<this_isa>(const Head&, int64_t);
template void attend_block_backward<this_isa>(const Head&, const HeadGradients&, int64_t);
template void attend_as_one<this_isa>(const Head&, int64_t);

}  // namespace reel::detail::cpu
