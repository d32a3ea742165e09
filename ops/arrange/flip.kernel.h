#pragma once

#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

/// The output is contiguous. An item is a share of one row of the last dimension, so that several elements pay for
/// finding the row.
template <class T>
struct Flip {
  static constexpr const char* header = "reel/ops/arrange/flip.kernel.h";
  static constexpr int batch = 8;
  int64_t reversed;  ///< one bit for each dimension
  int64_t lanes;     ///< items for each row; they take its elements in turn

  void operator()(int64_t item, const View<const T>& input, const View<T>& output) const {
    const int64_t lane = peel(item, lanes);
    int64_t rest = item;
    int64_t offset = 0;
    int64_t length = 0;
    int64_t step = 0;
    REEL_UNROLL
    for (int d = max_view_rank - 1; d >= 0; --d) {
      if (d >= input.rank) continue;
      const bool backwards = (reversed >> d & 1) != 0;
      const int64_t stride = backwards ? -input.stride[d] : input.stride[d];
      if (backwards) offset -= (input.size[d] - 1) * stride;
      if (d == input.rank - 1) {
        length = input.size[d];
        step = stride;
      } else {
        offset += (d == 0 ? rest : peel(rest, input.size[d])) * stride;
      }
    }
    const T* __restrict from = input.data + offset;
    T* __restrict to = output.data + item * length;
    // All loads of a batch come before its stores, so that they are in flight together.
    for (int64_t first = lane; first < length; first += batch * lanes) {
      T values[batch] = {};
      REEL_UNROLL
      for (int b = 0; b < batch; ++b) {
        if (first + b * lanes < length) values[b] = from[(first + b * lanes) * step];
      }
      REEL_UNROLL
      for (int b = 0; b < batch; ++b) {
        if (first + b * lanes < length) to[first + b * lanes] = values[b];
      }
    }
  }
};

}  // namespace reel::detail
