#pragma once

#include "reel/tensor/kernel/view.kernel.h"

namespace reel::detail {

/// The output is contiguous.
template <class T>
struct Flip {
  static constexpr const char* header = "reel/ops/arrange/flip.kernel.h";
  int64_t reversed;  ///< one bit for each dimension

  void operator()(int64_t item, const View<const T>& input, const View<T>& output) const {
    int64_t rest = item;
    int64_t offset = 0;
    REEL_UNROLL
    for (int d = max_view_rank - 1; d >= 0; --d) {
      if (d >= input.rank) continue;
      const int64_t i = d == 0 ? rest : peel(rest, input.size[d]);
      offset += ((reversed >> d & 1) != 0 ? input.size[d] - 1 - i : i) * input.stride[d];
    }
    output.data[item] = input.data[offset];
  }
};

}  // namespace reel::detail
