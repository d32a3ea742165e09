#pragma once

#include "reel/backend/portable/view.kernel.h"
#include "reel/ops/window/lanes.kernel.h"

// Ops whose every output is a copy of one input: padding from the edges, and resizing to the nearest element.
namespace reel::detail {

/// Which input each output along one dimension copies.
struct AxisMap {
  enum class Kind : int64_t { reflect, replicate, circular, nearest, nearest_exact };

  Kind kind = Kind::replicate;
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t shift = 0;  ///< for padding: the output that copies input 0
  double scale = 1;   ///< for resizing: inputs per output

  [[nodiscard]] int64_t source(int64_t output) const {
    const int64_t i = output - shift;
    if (kind == Kind::reflect) return i < 0 ? -i : (i < inputs ? i : 2 * (inputs - 1) - i);
    if (kind == Kind::circular) return i < 0 ? i + inputs : (i < inputs ? i : i - inputs);
    if (kind == Kind::replicate) return smaller_of(larger_of<int64_t>(i, 0), inputs - 1);
    if (scale == 1) return smaller_of(i, inputs - 1);
    // In float32 whatever the dtype, since PyTorch's rounding decides between neighbours.
    const float position = (static_cast<float>(i) + (kind == Kind::nearest ? 0.0F : 0.5F)) * static_cast<float>(scale);
    return smaller_of(static_cast<int64_t>(position), inputs - 1);
  }

  /// Calls `visit(output)` for each output that copies `input`.
  template <class Visit>
  void for_each_copy(int64_t input, const Visit& visit) const {
    if (kind == Kind::reflect || kind == Kind::circular) {
      const bool reflects = kind == Kind::reflect;
      for (int side = -1; side <= 1; ++side) {
        if (reflects && side != 0 && input == (side < 0 ? 0 : inputs - 1)) continue;
        const int64_t mirrored = side == 0 ? input : (side + 1) * (inputs - 1) - input;
        const int64_t output = shift + (reflects ? mirrored : input + side * inputs);
        if (output >= 0 && output < outputs) visit(output);
      }
      return;
    }
    // The other maps never decrease, so the copies are one run, whose start an estimate all but finds.
    const auto estimate = shift + static_cast<int64_t>(static_cast<double>(input) / scale);
    int64_t output = smaller_of(larger_of<int64_t>(estimate, 0), outputs);
    while (output > 0 && source(output - 1) >= input) --output;
    while (output < outputs && source(output) < input) ++output;
    for (; output < outputs && source(output) == input; ++output) visit(output);
  }
};

/// Finding an element's source costs more than moving it, so one item serves the same place in this many volumes.
inline constexpr int volumes_per_item = 8;

/// A map between packed arrays [outer, depth, height, width, inner].
struct Remapping {
  AxisMap axes[3];
  int64_t outer;
  int64_t inner;

  [[nodiscard]] int64_t input_volume() const { return axes[0].inputs * axes[1].inputs * axes[2].inputs * inner; }
  [[nodiscard]] int64_t output_volume() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs * inner; }
  /// How many volumes there are in the batch of them that starts at `first`.
  [[nodiscard]] int volumes_from(int64_t first) const {
    return static_cast<int>(smaller_of<int64_t>(outer - first, volumes_per_item));
  }
};

template <class T>
struct Remap {
  static constexpr const char* header = "reel/ops/window/remap.kernel.h";
  Remapping map;

  void operator()(int64_t item, const View<const T>& input, const View<T>& output) const {
    const int64_t place = peel(item, map.output_volume());
    const int64_t first = item * volumes_per_item;
    int64_t rest = place;
    int64_t offset = peel(rest, map.inner);
    int64_t stride = map.inner;
    REEL_UNROLL
    for (int d = 2; d >= 0; --d) {
      offset += stride * map.axes[d].source(peel(rest, map.axes[d].outputs));
      stride *= map.axes[d].inputs;
    }
    // All loads come before the stores, which could alias them, so that they are in flight together.
    const int count = map.volumes_from(first);
    T values[volumes_per_item] = {};
    REEL_UNROLL
    for (int i = 0; i < volumes_per_item; ++i) {
      if (i < count) values[i] = input.data[(first + i) * stride + offset];
    }
    REEL_UNROLL
    for (int i = 0; i < volumes_per_item; ++i) {
      if (i < count) output.data[(first + i) * map.output_volume() + place] = values[i];
    }
  }
};

/// The transpose of Remap: each input gets the sum over its copies.
template <class T>
struct RemapBackward {
  static constexpr const char* header = "reel/ops/window/remap.kernel.h";
  Remapping map;

  void operator()(int64_t item, const View<const T>& gradient, const View<T>& result) const {
    const int64_t place = peel(item, map.input_volume());
    const int64_t first = item * volumes_per_item;
    const int count = map.volumes_from(first);
    int64_t layer = place;
    const int64_t lane = peel(layer, map.inner);
    const int64_t column = peel(layer, map.axes[2].inputs);
    const int64_t row = peel(layer, map.axes[1].inputs);
    const T* volumes = gradient.data + first * map.output_volume() + lane;
    Math<T> sums[volumes_per_item] = {};
    map.axes[0].for_each_copy(layer, [&](int64_t d) {
      map.axes[1].for_each_copy(row, [&](int64_t h) {
        map.axes[2].for_each_copy(column, [&](int64_t w) {
          const T* copy = volumes + ((d * map.axes[1].outputs + h) * map.axes[2].outputs + w) * map.inner;
          REEL_UNROLL
          for (int i = 0; i < volumes_per_item; ++i) {
            if (i < count) sums[i] += convert<Math<T>>(copy[i * map.output_volume()]);
          }
        });
      });
    });
    REEL_UNROLL
    for (int i = 0; i < volumes_per_item; ++i) {
      if (i < count) result.data[(first + i) * map.input_volume() + place] = convert<T>(sums[i]);
    }
  }
};

}  // namespace reel::detail
