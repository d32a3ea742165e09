#pragma once

#include "reel/ops/window/lanes.kernel.h"

// Tensor cores want many channels, in whole 16 bytes, and an image has three. So neighbouring positions are folded into
// the channels of both input and weight, which leaves a convolution with stride 1 and a smaller kernel. All arrays are
// [outer, depth, height, width, channels].
namespace reel::detail {

/// On the GPU this is a compile-time constant, so the divisions by it are cheap.
struct Fold {
  int64_t channels;
  int64_t folded_channels;  ///< the channels of all phases, and then zeros
  int64_t phases[3];        ///< how many neighbours a folded position takes
  int64_t step[3];          ///< from the first neighbour of one to that of the next
  int64_t padding[3];
};

struct FoldShape {
  int64_t plain[3];
  Extent folded[3];
};

/// Writes item number `item`: N of a position's folded channels.
template <int N, class T, class Int>
void fold(const Fold& how, const FoldShape& shape, Int item, const T* plain, T* folded) {
  const auto groups = static_cast<Int>(how.folded_channels / N);
  Int outer = item / groups;
  Int start[3];
  REEL_UNROLL
  for (int d = 2; d >= 0; --d)
    start[d] = shape.folded[d].peel(outer) * static_cast<Int>(how.step[d]) - static_cast<Int>(how.padding[d]);
  // The phases of the width lie side by side with their channels, in both arrays.
  const auto channels = static_cast<Int>(how.channels);
  const auto run = static_cast<Int>(how.phases[2]) * channels;
  const Int sizes[3] = {static_cast<Int>(shape.plain[0]), static_cast<Int>(shape.plain[1]),
                        static_cast<Int>(shape.plain[2]) * channels};

  Neighbours<T, N> values;
  REEL_UNROLL
  for (int i = 0; i < N; ++i) {
    const Int channel = item % groups * N + i;
    const Int deep = channel / run / static_cast<Int>(how.phases[1]);
    const Int at[3] = {start[0] + deep, start[1] + channel / run % static_cast<Int>(how.phases[1]),
                       start[2] * channels + channel % run};
    bool is_inside = deep < static_cast<Int>(how.phases[0]);
    REEL_UNROLL
    for (int d = 0; d < 3; ++d) is_inside = is_inside && at[d] >= 0 && at[d] < sizes[d];
    values.at[i] = is_inside ? plain[((outer * sizes[0] + at[0]) * sizes[1] + at[1]) * sizes[2] + at[2]] : T();
  }
  values.store(folded + item * N);
}

/// Writes element number `item` of a weight, whose fold has each element once.
template <class T>
void unfold(const Fold& how, const FoldShape& shape, int64_t item, const T* folded, T* plain) {
  int64_t rest = item / how.channels;
  int64_t channel = item % how.channels;
  int64_t position = 0;
  int64_t channel_unit = how.channels;
  int64_t volume = 1;
  REEL_UNROLL
  for (int d = 2; d >= 0; --d) {
    const int64_t at = rest % shape.plain[d];
    rest /= shape.plain[d];
    channel += at % how.phases[d] * channel_unit;
    channel_unit *= how.phases[d];
    position += at / how.phases[d] * volume;
    volume *= shape.folded[d].size;
  }
  plain[item] = folded[(rest * volume + position) * how.folded_channels + channel];
}

}  // namespace reel::detail
