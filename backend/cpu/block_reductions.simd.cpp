#include "reel/backend/cpu/blocks.h"
#include "reel/backend/cpu/simd.h"
#include "reel/backend/portable/reduce.kernel.h"

namespace reel::detail::cpu {
namespace {

template <class T>
using Wide = std::conditional_t<is_real_type<T>, double, int64_t>;

template <class T>
[[gnu::always_inline]] inline Vector<Wide<T>> widened(const T* source, int64_t count) {
  const auto narrow = read_lanes<Vector<T, lanes<Wide<T>>>>(source, count);
  // GCC 12 would convert the two halves apart.
#if REEL_VECTOR_BYTES == 64
  if constexpr (same_type<T, float>) return _mm512_maskz_cvtps_pd(0xff, narrow);
#elif REEL_VECTOR_BYTES == 32
  if constexpr (same_type<T, float>) return _mm256_cvtps_pd(narrow);
#endif
  return __builtin_convertvector(narrow, Vector<Wide<T>>);
}

/// ReduceOp::join in each lane.
template <class ReduceOp>
struct JoinLanes {
  template <class V>
  [[gnu::always_inline]] V operator()(V a, V b) const {
    using Wrapping = Vector<decltype(math::wrapping(Element<V>()))>;
    if constexpr (same_type<ReduceOp, SumOf>) {
      return std::bit_cast<V>(std::bit_cast<Wrapping>(a) + std::bit_cast<Wrapping>(b));
    } else if constexpr (same_type<ReduceOp, ProdOf>) {
      return std::bit_cast<V>(std::bit_cast<Wrapping>(a) * std::bit_cast<Wrapping>(b));
    } else {
      return same_type<ReduceOp, MaxOf> ? maximum(a, b) : minimum(a, b);
    }
  }
};

template <class ReduceOp, class T>
[[gnu::always_inline]] inline T fold_run(const T* in, int64_t count) {
  constexpr JoinLanes<ReduceOp> join;
  constexpr int64_t width = lanes<T>;
  const Vector<T> identity = splat(ReduceOp::template identity<T>());
  // Four partial results hide the latency of a join. A chain's sum keeps to the same order.
  Vector<T> partials[] = {identity, identity, identity, identity};
  int64_t i = 0;
  if (count >= 4 * width) {
    REEL_UNROLLED
    for (int part = 0; part < 4; ++part, i += width) partials[part] = load(in + i);
  }
  for (; i + 4 * width <= count; i += 4 * width) {
    REEL_UNROLLED
    for (int part = 0; part < 4; ++part) partials[part] = join(partials[part], load(in + i + part * width));
  }
  Vector<T> total = partials[0];
  for (; i + width <= count; i += width) total = join(total, load(in + i));
  if (i < count) {
    const auto exists = lane_numbers<Vector<T>>() < static_cast<T>(count - i);
    total = join(total, exists ? load(in + i, count - i) : identity);
  }
  if (count >= 4 * width) total = join(join(total, partials[1]), join(partials[2], partials[3]));
  return fold_lanes(total, join);
}

template <class ReduceOp, class T>
struct Plain {
  static void start(Accumulators accumulators, int64_t count) {
    std::fill_n(static_cast<Wide<T>*>(accumulators.values), count, ReduceOp::template identity<Wide<T>>());
  }

  static void rows(Accumulators accumulators, const void* block, const int64_t* /*indices*/, Tile tile) {
    auto* totals = static_cast<Wide<T>*>(accumulators.values);
    const auto* in = static_cast<const T*>(block);
    for (int64_t r = 0; r < tile.rows; ++r, in += tile.columns)
      totals[r] = ReduceOp::template join<Wide<T>>(totals[r], fold_run<ReduceOp>(in, tile.columns));
  }

  [[gnu::always_inline]] static void join_widened(Wide<T>* totals, Vector<T> partial, int64_t count) {
    constexpr int64_t width = lanes<Wide<T>>;
    T parts[lanes<T>];
    store(parts, partial);
    REEL_UNROLLED
    for (int64_t i = 0; i < lanes<T>; i += width) {
      if (i < count)
        store(totals + i, JoinLanes<ReduceOp>()(load(totals + i, count - i), widened(parts + i, width)), count - i);
    }
  }

  /// Goes down these vectors of columns at once, from column `first` on. A single one may be partial.
  template <int... v, class Take>
  [[gnu::always_inline]] static void fold_strip(const T* in, Tile tile, int64_t first, int64_t count,
                                                const Take& take) {
    in += first;
    Vector<T> partials[] = {load(in + v * lanes<T>, count)...};
#pragma GCC unroll 4
    for (int64_t r = 1; r < tile.rows; ++r)
      ((partials[v] = JoinLanes<ReduceOp>()(partials[v], load(in + r * tile.columns + v * lanes<T>, count))), ...);
    (take(first + v * lanes<T>, partials[v], count), ...);
  }

  /// Calls `take(first, results, count)` for each vector of columns.
  template <class Take>
  [[gnu::always_inline]] static void fold_strips(const void* block, Tile tile, const Take& take) {
    const auto* in = static_cast<const T*>(block);
    int64_t c = 0;
    for (; c + 4 * lanes<T> <= tile.columns; c += 4 * lanes<T>) fold_strip<0, 1, 2, 3>(in, tile, c, lanes<T>, take);
    for (; c + 2 * lanes<T> <= tile.columns; c += 2 * lanes<T>) fold_strip<0, 1>(in, tile, c, lanes<T>, take);
    for (; c < tile.columns; c += lanes<T>)
      fold_strip<0>(in, tile, c, std::min<int64_t>(tile.columns - c, lanes<T>), take);
  }

  static void columns(Accumulators accumulators, const void* block, const int64_t* /*indices*/, Tile tile) {
    fold_strips(block, tile, [=](int64_t first, Vector<T> partial, int64_t count) __attribute__((always_inline)) {
      join_widened(static_cast<Wide<T>*>(accumulators.values) + first, partial, count);
    });
  }

  // These two join the identity as an accumulator would, which makes a sum of -0 a 0.
  static void reduce_rows(void* results, const void* block, Tile tile) {
    const auto* in = static_cast<const T*>(block);
    for (int64_t r = 0; r < tile.rows; ++r, in += tile.columns) {
      static_cast<T*>(results)[r] =
          ReduceOp::template join<T>(ReduceOp::template identity<T>(), fold_run<ReduceOp>(in, tile.columns));
    }
  }

  static void reduce_columns(void* results, const void* block, Tile tile) {
    fold_strips(block, tile, [=](int64_t first, Vector<T> partial, int64_t count) __attribute__((always_inline)) {
      store(static_cast<T*>(results) + first, JoinLanes<ReduceOp>()(splat(ReduceOp::template identity<T>()), partial),
            count);
    });
  }

  static void finish(void* block, Accumulators accumulators, int64_t count) {
    const auto* totals = static_cast<const Wide<T>*>(accumulators.values);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) static_cast<T*>(block)[i] = static_cast<T>(totals[i]);
  }
};

template <class T>
struct Argmax {
  static void start(Accumulators accumulators, int64_t count) {
    Plain<MaxOf, T>::start(accumulators, count);
    std::fill_n(accumulators.indices, count, math::highest<int64_t>());
  }

  /// The lowest index at which a run has the value `largest`.
  [[gnu::always_inline]] static int64_t first_place(const T* in, const int64_t* indices, int64_t count, T largest) {
    const Vector<int64_t> nowhere = splat(math::highest<int64_t>());
    Vector<int64_t> first = nowhere;
    for_each_vector<int64_t>(count, [&](int64_t c, int64_t width) __attribute__((always_inline)) {
      const auto value = widened(in + c, width);
      const auto index = lane_numbers<Vector<int64_t>>() < width ? load(indices + c, width) : nowhere;
      // NOLINTNEXTLINE(misc-redundant-expression): if there is a NaN, that is the largest
      first = minimum(first, value != value ? index : (value == Wide<T>{largest} ? index : nowhere));
    });
    return fold_lanes(first, JoinLanes<MinOf>());
  }

  static void rows(Accumulators accumulators, const void* block, const int64_t* indices, Tile tile) {
    auto* best = static_cast<Wide<T>*>(accumulators.values);
    const auto* in = static_cast<const T*>(block);
    for (int64_t r = 0; r < tile.rows; ++r, in += tile.columns, indices += tile.columns) {
      const T largest = fold_run<MaxOf>(in, tile.columns);
      if (largest < best[r]) continue;
      const int64_t place = first_place(in, indices, tile.columns, largest);
      if (!math::beats<Wide<T>>(largest, place, best[r], accumulators.indices[r])) continue;
      best[r] = largest;
      accumulators.indices[r] = place;
    }
  }

  static void columns(Accumulators accumulators, const void* block, const int64_t* indices, Tile tile) {
    auto* best = static_cast<Wide<T>*>(accumulators.values);
    const auto* in = static_cast<const T*>(block);
    for (int64_t r = 0; r < tile.rows; ++r, in += tile.columns, indices += tile.columns) {
      for_each_vector<int64_t>(tile.columns, [=](int64_t c, auto width) __attribute__((always_inline)) {
        const auto value = widened(in + c, width);
        const auto old = load(best + c, width);
        const auto index = load(indices + c, width);
        const auto old_index = load(accumulators.indices + c, width);
        const auto lower = index < old_index ? index : old_index;
        // NOLINTBEGIN(misc-redundant-expression): tests for NaN
        const auto beside_number = value <= old ? (value == old ? lower : old_index) : index;
        store(accumulators.indices + c, old != old ? (value != value ? lower : old_index) : beside_number, width);
        // NOLINTEND(misc-redundant-expression)
        store(best + c, maximum(old, value), width);
      });
    }
  }

  static void finish(void* block, Accumulators accumulators, int64_t count) {
    std::copy_n(accumulators.indices, count, static_cast<int64_t*>(block));
  }
};

template <class Kind>
constexpr Reducer reducer_of{Kind::start,  Kind::rows,        Kind::columns,
                             Kind::finish, Kind::reduce_rows, Kind::reduce_columns};

template <class T>
Reducer reducer_for(Op op) {
  switch (op) {
    case Op::sum_of:
      return reducer_of<Plain<SumOf, T>>;
    case Op::prod_of:
      return reducer_of<Plain<ProdOf, T>>;
    case Op::max_of:
      return reducer_of<Plain<MaxOf, T>>;
    case Op::min_of:
      return reducer_of<Plain<MinOf, T>>;
    default:
      return {Argmax<T>::start, Argmax<T>::rows, Argmax<T>::columns, Argmax<T>::finish};
  }
}

}  // namespace

template <Isa isa>
Reducer reducer(Op op, DType operand_type) {
  return operand_type == float32   ? reducer_for<float>(op)
         : operand_type == float64 ? reducer_for<double>(op)
                                   : reducer_for<int64_t>(op);
}

template Reducer reducer<this_isa>(Op, DType);

}  // namespace reel::detail::cpu
