#include <algorithm>

#include "reel/backend/cpu/blocks.h"
#include "reel/backend/cpu/parallel.h"
#include "reel/backend/portable/reduce.kernel.h"

namespace reel::detail::cpu {
namespace {

template <class T>
using Wide = std::conditional_t<is_real_type<T>, double, int64_t>;

template <class ReduceOp, class T>
void start(Accumulators accumulators, int64_t count) {
  std::fill_n(static_cast<Wide<T>*>(accumulators.values), count, ReduceOp::template identity<Wide<T>>());
}

template <class ReduceOp, class T>
REEL_VECTORIZED void fold_all(Accumulators accumulators, const void* block, const int64_t* /*indices*/, Tile tile) {
  constexpr int64_t lanes = 16;
  const auto* in = static_cast<const T*>(block);
  Wide<T> total = *static_cast<Wide<T>*>(accumulators.values);
  int64_t i = 0;
  if (tile.size() >= 2 * lanes) {
    T partial[lanes];
    std::copy_n(in, lanes, partial);
    for (i = lanes; i + lanes <= tile.size(); i += lanes) {
      for (int64_t lane = 0; lane < lanes; ++lane) partial[lane] = ReduceOp::join(partial[lane], in[i + lane]);
    }
    for (const T value : partial) total = ReduceOp::template join<Wide<T>>(total, value);
  }
  for (; i < tile.size(); ++i) total = ReduceOp::template join<Wide<T>>(total, in[i]);
  *static_cast<Wide<T>*>(accumulators.values) = total;
}

template <class ReduceOp, class T>
REEL_VECTORIZED void fold_columns(Accumulators accumulators, const void* block, const int64_t* /*indices*/, Tile tile) {
  auto* __restrict totals = static_cast<Wide<T>*>(accumulators.values);
  const auto* in = static_cast<const T*>(block);
  for (int64_t r = 0; r < tile.rows; ++r, in += tile.columns) {
    for (int64_t c = 0; c < tile.columns; ++c) totals[c] = ReduceOp::template join<Wide<T>>(totals[c], in[c]);
  }
}

template <class T>
void finish(void* block, Accumulators accumulators, int64_t count) {
  const auto* totals = static_cast<const Wide<T>*>(accumulators.values);
  for (int64_t i = 0; i < count; ++i) static_cast<T*>(block)[i] = static_cast<T>(totals[i]);
}

template <class ReduceOp, class T>
constexpr Reducer plain_reducer{start<ReduceOp, T>, fold_all<ReduceOp, T>, fold_columns<ReduceOp, T>, finish<T>};

template <class T>
struct Argmax {
  static void begin(Accumulators accumulators, int64_t count) {
    start<MaxOf, T>(accumulators, count);
    std::fill_n(accumulators.indices, count, math::highest<int64_t>());
  }

  static void columns(Accumulators accumulators, const void* block, const int64_t* indices, Tile tile) {
    auto* best = static_cast<Wide<T>*>(accumulators.values);
    const auto* in = static_cast<const T*>(block);
    for (int64_t r = 0; r < tile.rows; ++r, in += tile.columns, indices += tile.columns) {
      for (int64_t c = 0; c < tile.columns; ++c) {
        if (!math::beats<Wide<T>>(in[c], indices[c], best[c], accumulators.indices[c])) continue;
        best[c] = in[c];
        accumulators.indices[c] = indices[c];
      }
    }
  }

  static void all(Accumulators accumulators, const void* block, const int64_t* indices, Tile tile) {
    columns(accumulators, block, indices, {tile.size(), 1});
  }

  static void end(void* block, Accumulators accumulators, int64_t count) {
    std::copy_n(accumulators.indices, count, static_cast<int64_t*>(block));
  }
};

template <class T>
Reducer reducer_for(Op op) {
  switch (op) {
    case Op::sum_of:
      return plain_reducer<SumOf, T>;
    case Op::prod_of:
      return plain_reducer<ProdOf, T>;
    case Op::max_of:
      return plain_reducer<MaxOf, T>;
    case Op::min_of:
      return plain_reducer<MinOf, T>;
    default:
      return {Argmax<T>::begin, Argmax<T>::all, Argmax<T>::columns, Argmax<T>::end};
  }
}

}  // namespace

Reducer reducer(const Graph& graph, TermId id) {
  const Op op = graph[id].op;
  const DType type = graph[graph[id].arguments[0]].type;
  return type == float32   ? reducer_for<float>(op)
         : type == float64 ? reducer_for<double>(op)
                           : reducer_for<int64_t>(op);
}

}  // namespace reel::detail::cpu
