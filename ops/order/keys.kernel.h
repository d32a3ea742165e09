#pragma once

#include "reel/backend/portable/view.kernel.h"

// Elements of every dtype are ordered as unsigned integers, so the kernels depend on an element's size alone.
namespace reel::detail::sorting {

/// Maps an element's bits to a key in the wanted order. All NaNs get the largest key, and both zeros the same one.
template <class Bits>
struct Coding {
  uint64_t sign;      ///< the sign bit, or 0 for an unsigned type
  uint64_t infinity;  ///< its bits, or 0 for an integer type
  uint64_t reverse;   ///< all ones for descending order

  [[nodiscard]] Bits key(Bits bits) const {
    const auto top = static_cast<Bits>(sign);
    Bits ascending = bits ^ top;
    if (infinity != 0) {
      const Bits magnitude = bits & ~top;
      if ((bits & top) != 0) ascending = magnitude == 0 ? top : static_cast<Bits>(~bits);
      if (magnitude > static_cast<Bits>(infinity)) ascending = static_cast<Bits>(~Bits{0});
    }
    return ascending ^ static_cast<Bits>(reverse);
  }

  /// The element with that key. Only a zero or a NaN has to be read again, from `original`.
  [[nodiscard]] Bits element(Bits coded, const Bits* original) const {
    const auto top = static_cast<Bits>(sign);
    const Bits ascending = coded ^ static_cast<Bits>(reverse);
    if (infinity == 0) return ascending ^ top;
    if (ascending == top || ascending == static_cast<Bits>(~Bits{0})) return *original;
    return (ascending & top) != 0 ? ascending ^ top : static_cast<Bits>(~ascending);
  }
};

/// A key and the index that it came from. The index breaks ties, which makes any sorting method stable.
template <bool Wide>
struct SortEntry {
  using Key = uint32_t;
  uint64_t word;

  static SortEntry of(Key key, uint32_t index) { return {(uint64_t{key} << 32) | index}; }
  [[nodiscard]] Key key() const { return static_cast<Key>(word >> 32); }
  [[nodiscard]] uint32_t index() const { return static_cast<uint32_t>(word); }
  bool operator>(const SortEntry& other) const { return word > other.word; }
};

template <>
struct alignas(16) SortEntry<true> {
  using Key = uint64_t;
  uint64_t high;
  uint64_t low;

  static SortEntry of(Key key, uint32_t index) { return {key, index}; }
  [[nodiscard]] Key key() const { return high; }
  [[nodiscard]] uint32_t index() const { return static_cast<uint32_t>(low); }
  bool operator>(const SortEntry& other) const {
    return high != other.high ? high > other.high : index() > other.index();
  }
};

template <class Bits>
using EntryFor = SortEntry<sizeof(Bits) == 8>;

/// A team's share of a streaming pass. All its loads come before its stores, to keep enough of them in flight.
struct Batches {
  static constexpr int team_size = 256;
  static constexpr int batch = 8;
  static constexpr int tile = team_size * batch;

  template <class Load, class Store>
  static void visit(Team team, int64_t count, Load load, Store store) {
    for (int member = team.rank; member < team_size; member += team.size) {
      const int64_t first = team.item * tile + member;
      decltype(load(first)) loaded[batch];
      REEL_UNROLL
      for (int k = 0; k < batch; ++k) loaded[k] = load(first + k * team_size < count ? first + k * team_size : 0);
      REEL_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (first + k * team_size < count) store(first + k * team_size, loaded[k]);
      }
    }
  }
};

/// Before a radix sort of one row.
template <class Bits>
struct EncodeKeys {
  static constexpr const char* header = "reel/ops/order/keys.kernel.h";
  Coding<Bits> coding;

  void operator()(Team team, const View<const Bits>& row, const View<typename EntryFor<Bits>::Key>& keys,
                  const View<uint32_t>& order) const {
    Batches::visit(
        team, row.size[0], [&](int64_t i) { return row.data[i]; },
        [&](int64_t i, Bits bits) {
          keys.data[i] = coding.key(bits);
          order.data[i] = static_cast<uint32_t>(i);
        });
  }
};

/// After it.
template <class Bits>
struct DecodeKeys {
  static constexpr const char* header = "reel/ops/order/keys.kernel.h";
  using Entry = EntryFor<Bits>;
  Coding<Bits> coding;

  void operator()(Team team, const View<const Bits>& row, const View<const typename Entry::Key>& keys,
                  const View<const uint32_t>& order, const View<Bits>& values, const View<int64_t>& indices) const {
    Batches::visit(
        team, values.size[0], [&](int64_t i) { return Entry::of(keys.data[i], order.data[i]); },
        [&](int64_t i, Entry entry) {
          values.data[i] = coding.element(static_cast<Bits>(entry.key()), row.data + entry.index());
          indices.data[i] = entry.index();
        });
  }
};

/// A binary search for each value in its row of the sequence. All operands are contiguous.
template <class Bits>
struct SearchSorted {
  static constexpr const char* header = "reel/ops/order/keys.kernel.h";
  Coding<Bits> coding;
  int64_t length;
  int64_t values_per_row;
  int64_t right;

  void operator()(int64_t item, const View<const Bits>& sequence, const View<const Bits>& values,
                  const View<int64_t>& places) const {
    const int64_t row = item / values_per_row * length;
    const Bits wanted = coding.key(values.data[item]);
    int64_t low = 0;
    for (int64_t high = length; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      const Bits found = coding.key(sequence.data[row + middle]);
      if (found < wanted || (right != 0 && found == wanted)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    places.data[item] = low;
  }
};

}  // namespace reel::detail::sorting
