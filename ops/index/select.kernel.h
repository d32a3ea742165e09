#pragma once

#include "reel/backend/portable/math.kernel.h"
#include "reel/backend/portable/view.kernel.h"
#include "reel/ops/index/combine.kernel.h"

// The kernels behind all indexing with tensors. They move elements between a table, in which a tensor of positions
// picks the place, and a dense selection of values.
namespace reel::detail::indexing {

/// Element offsets in the three operands.
struct Place {
  int64_t table;
  int64_t position;
  int64_t value;

  void advance(const Place& stride, int64_t count) {
    table += count * stride.table;
    position += count * stride.position;
    value += count * stride.value;
  }
};

/// A dimension of the selection. It divides by multiplying, since a division would cost more than the memory traffic.
struct Axis {
  int64_t size;
  Place stride;
  uint64_t multiplier;
  int64_t shift;

  [[nodiscard]] int64_t divide(int64_t number) const {
    const auto n = static_cast<uint64_t>(number);
#ifdef __CUDACC_RTC__
    const uint64_t high = __umul64hi(n, multiplier);
#else
    const auto high = static_cast<uint64_t>((static_cast<__uint128_t>(n) * multiplier) >> 64);
#endif
    return static_cast<int64_t>((high + n) >> shift);
  }
};

/// The elements of a selection in row-major order. The innermost axis comes first.
struct Space {
  Axis axes[max_view_rank];
  int64_t rank;
  int64_t count;

  [[nodiscard]] Place locate(int64_t element) const {
    Place place{};
    REEL_UNROLL
    for (int d = 0; d < max_view_rank; ++d) {
      if (d + 1 == rank) {
        place.advance(axes[d].stride, element);
        break;
      }
      const int64_t rest = axes[d].divide(element);
      place.advance(axes[d].stride, element - rest * axes[d].size);
      element = rest;
    }
    return place;
  }
};

/// What a position means.
struct Lookup {
  int64_t extent;  ///< the number of positions
  int64_t step;    ///< the table's stride between them
  int64_t wraps;   ///< whether negative ones count from the end
  int64_t skips;   ///< whether `skipped` is passed over without an error
  int64_t skipped;

  [[nodiscard]] bool admits(int64_t& position, const IndexGuard& guard) const {
    if (skips != 0 && position == skipped) return false;
    if (wraps != 0 && position < 0 && position >= -extent) position += extent;
    return guard.admits(position, extent);
  }
};

/// Positions of either type. Only one of the two is set.
struct Positions {
  const int64_t* wide;
  const int32_t* narrow;

  static Positions at(const void* address, bool is_wide) {
    return {is_wide ? static_cast<const int64_t*>(address) : nullptr,
            is_wide ? nullptr : static_cast<const int32_t*>(address)};
  }

  int64_t operator[](int64_t offset) const { return wide != nullptr ? wide[offset] : narrow[offset]; }
};

/// A team's share of a selection is one tile.
struct SelectionWalk {
  static constexpr int team_size = 256;
  static constexpr int batch = 4;
  static constexpr int tile = team_size * batch;

  Space space;
  Lookup lookup;

  /// Calls `store(place, admitted, load(place))` for each element; one that is not admitted reads the table as zero.
  template <bool ReadsTable = true, class Load, class Store>
  void visit(Team team, Positions positions, const IndexGuard& guard, Load load, Store store) const {
    using Loaded = decltype(load(Place{}));
    const int64_t first = team.item * tile + team.rank;
#ifdef __CUDACC_RTC__
    if (space.count <= team_size) {  // One element for each thread, as when a cache takes a token.
      if (first >= space.count) return;
      Place place = space.locate(first);
      int64_t chosen = positions[place.position];
      Loaded loaded = ReadsTable ? Loaded{} : load(place);
      const bool admitted = lookup.admits(chosen, guard);
      place.table += chosen * lookup.step;
      if (ReadsTable && admitted) loaded = load(place);
      return store(place, admitted, loaded);
    }
    // Each phase issues a batch of independent loads, which hides the latency of the two dependent ones.
    Place places[batch];
    int64_t chosen[batch];
    bool admitted[batch];
    Loaded loaded[batch];
    const auto exists = [&](int k) { return first + k * team_size < space.count; };
    REEL_UNROLL
    for (int k = 0; k < batch; ++k) places[k] = exists(k) ? space.locate(first + k * team_size) : Place{};
    REEL_UNROLL
    for (int k = 0; k < batch; ++k) chosen[k] = positions[places[k].position];
    REEL_UNROLL
    for (int k = 0; k < batch; ++k) {
      admitted[k] = lookup.admits(chosen[k], guard) && exists(k);
      places[k].table += chosen[k] * lookup.step;
    }
    REEL_UNROLL
    for (int k = 0; k < batch; ++k) loaded[k] = admitted[k] ? load(places[k]) : Loaded{};
    REEL_UNROLL
    for (int k = 0; k < batch; ++k) {
      if (exists(k)) store(places[k], admitted[k], loaded[k]);
    }
#else
    const Axis inner = space.axes[0];
    const int64_t end = first + tile < space.count ? first + tile : space.count;
    for (int64_t element = first; element < end;) {
      const int64_t row_end = (inner.divide(element) + 1) * inner.size;
      const int64_t run_end = row_end < end ? row_end : end;
      for (Place row = space.locate(element); element < run_end; ++element, row.advance(inner.stride, 1)) {
        Place place = row;
        int64_t chosen = positions[place.position];
        const bool admitted = lookup.admits(chosen, guard);
        if (admitted) place.table += chosen * lookup.step;
        store(place, admitted, admitted ? load(place) : Loaded{});
      }
    }
#endif
  }
};

/// Neighbours that one instruction moves.
template <class T, int Width>
struct alignas(sizeof(T) * Width) Bundle {
  T elements[Width];
};

template <class T, int Width>
struct Take {
  static constexpr const char* header = "reel/ops/index/select.kernel.h";
  using Moved = Bundle<T, Width>;
  SelectionWalk walk;

  void operator()(Team team, const View<const T>& table, const View<const int64_t>& wide,
                  const View<const int32_t>& narrow, const View<T>& values, IndexGuard guard) const {
    walk.visit(
        team, {wide.data, narrow.data}, guard,
        [&](const Place& at) { return *reinterpret_cast<const Moved*>(table.data + at.table); },
        [&](const Place& at, bool, const Moved& moved) { *reinterpret_cast<Moved*>(values.data + at.value) = moved; });
  }
};

template <class T, int Width>
struct Assign {
  static constexpr const char* header = "reel/ops/index/select.kernel.h";
  using Moved = Bundle<T, Width>;
  SelectionWalk walk;

  void operator()(Team team, const View<T>& table, const View<const int64_t>& wide, const View<const int32_t>& narrow,
                  const View<const T>& values, IndexGuard guard) const {
    walk.template visit<false>(
        team, {wide.data, narrow.data}, guard,
        [&](const Place& at) { return *reinterpret_cast<const Moved*>(values.data + at.value); },
        [&](const Place& at, bool admitted, const Moved& moved) {
          if (admitted) *reinterpret_cast<Moved*>(table.data + at.table) = moved;
        });
  }
};

/// The table of half values is float32.
template <class T, int Width>
struct Accumulate {
  static constexpr const char* header = "reel/ops/index/select.kernel.h";
  using Moved = Bundle<T, Width>;
  SelectionWalk walk;

  void operator()(Team team, const View<Math<T>>& table, const View<const int64_t>& wide,
                  const View<const int32_t>& narrow, const View<const T>& values, IndexGuard guard) const {
    walk.template visit<false>(
        team, {wide.data, narrow.data}, guard,
        [&](const Place& at) { return *reinterpret_cast<const Moved*>(values.data + at.value); },
        [&](const Place& at, bool admitted, const Moved& moved) {
          if (admitted) add(table.data + at.table, moved.elements);
        });
  }

  static void add(Math<T>* target, const T* addends) {
#if defined(__CUDACC_RTC__) && __CUDA_ARCH__ >= 900
    if constexpr (Width == 4) {
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(target), "f"(float(addends[0])),
                   "f"(float(addends[1])), "f"(float(addends[2])), "f"(float(addends[3]))
                   : "memory");
      return;
    }
#endif
    for (int i = 0; i < Width; ++i) atomic_add(target[i], static_cast<Math<T>>(addends[i]));
  }
};

/// Turns positions into offsets in the table, and those that are not admitted into -1.
struct Locate {
  static constexpr const char* header = "reel/ops/index/select.kernel.h";
  SelectionWalk walk;
  ViewLayout indexed;

  void operator()(int64_t item, const View<const int64_t>& wide, const View<const int32_t>& narrow,
                  const View<int64_t>& offsets, IndexGuard guard) const {
    const Place at = walk.space.locate(item);
    int64_t chosen = Positions{wide.data, narrow.data}[at.position];
    offsets.data[item] = walk.lookup.admits(chosen, guard) ? at.table + indexed.offset_of(chosen) : -1;
  }
};

/// Combines the slices of values that go to one offset, in their order, so that the result repeats.
/// The offsets are sorted, and `order` says where each came from. A long run of equal offsets would leave one thread
/// with all the work, so a first launch folds the start of each chunk into `heads`, and the second joins those.
template <class T>
struct FoldInOrder {
  static constexpr const char* header = "reel/ops/index/select.kernel.h";
  static constexpr int64_t chunk = 32;
  Space slices;
  Space within;
  Combine combine;

  /// `table` is absent in the first launch, `new_heads` in the second.
  void operator()(int64_t item, const View<const int64_t>& offsets, const View<const int64_t>& order,
                  const View<const T>& values, const View<const Math<T>>& heads, const View<Math<T>>& new_heads,
                  const View<T>& table) const {
    const int64_t element = peel(item, within.count);
    const bool joins = !new_heads;  // An empty table has no address either.
    const int64_t first = joins ? item : item * chunk;
    const int64_t offset = offsets.data[first];
    const bool continues = first > 0 && offsets.data[first - 1] == offset;
    if (offset < 0 || continues == joins) return;

    const Place at = within.locate(element);
    const auto value = [&](int64_t i) {
      return static_cast<Math<T>>(values.data[slices.locate(order.data[i]).value + at.value]);
    };
    const auto in_run = [&](int64_t i) { return i < slices.count && offsets.data[i] == offset; };
    Math<T> total = value(first);
    int64_t i = first + 1;
    for (; i % chunk != 0 && in_run(i); ++i) total = fold(total, value(i));
    if (!joins) {
      new_heads.data[item * within.count + element] = total;
      return;
    }
    for (; in_run(i); i += chunk) total = fold(total, heads.data[i / chunk * within.count + element]);
    T& target = table.data[offset + at.table];
    target = convert<T>(fold(static_cast<Math<T>>(target), total));
  }

  [[nodiscard]] Math<T> fold(Math<T> a, Math<T> b) const {
    if (combine == Combine::assign) return b;
    if (combine == Combine::maximum) return math::maximum(a, b);
    if (combine == Combine::minimum) return math::minimum(a, b);
    return combine == Combine::add ? math::add(a, b) : math::mul(a, b);
  }
};

}  // namespace reel::detail::indexing
