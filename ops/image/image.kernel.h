#pragma once

#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

/// Moves each image of a batch [N, C, H, W] by its own offset, and fills in what that uncovers. `places` [N] numbers
/// the cells of a grid of offsets, `columns` wide, whose first cell is (-margin, -margin). With `direction` 1 this
/// crops; with -1 it puts a crop back, which is the gradient.
template <class T>
struct ShiftImages {
  static constexpr const char* header = "reel/ops/image/image.kernel.h";
  int64_t columns;
  int64_t margin;
  int64_t direction;
  int64_t channels_last;  ///< neighbouring items then write neighbouring channels

  void operator()(int64_t item, const View<const T>& input, const View<const int64_t>& places, Argument fill_bits,
                  const View<T>& output) const {
    int64_t channel = channels_last != 0 ? peel(item, output.size[1]) : 0;
    const int64_t x = peel(item, output.size[3]);
    const int64_t y = peel(item, output.size[2]);
    if (channels_last == 0) channel = peel(item, output.size[1]);
    int64_t place = places(item);
    const int64_t source_x = x + direction * (peel(place, columns) - margin);
    const int64_t source_y = y + direction * (place - margin);
    const bool inside = source_x >= 0 && source_x < input.size[3] && source_y >= 0 && source_y < input.size[2];
    output(item, channel, y, x) =
        inside ? input(item, channel, source_y, source_x) : static_cast<T>(fill_bits.integer());
  }
};

}  // namespace reel::detail
