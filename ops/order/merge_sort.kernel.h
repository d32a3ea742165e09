#pragma once

#include "reel/ops/order/keys.kernel.h"

// A merge sort of many rows. A team sorts one tile in shared memory with a bitonic network, which is all that a short
// row needs. Further passes join the sorted runs of a long row in pairs, one tile of output for each team.
namespace reel::detail::sorting {

#ifdef __CUDACC_RTC__
#define REEL_TEAM_MEMORY __shared__
#else
#define REEL_TEAM_MEMORY
#endif

/// A tile in shared memory. A thread holds 16 entries in registers and does up to four stages of the network on them,
/// so that memory is touched a quarter as often as there are stages.
template <class Entry>
struct Tile {
  static constexpr int levels = sizeof(Entry) == 8 ? 12 : 11;
  static constexpr int size = 1 << levels;
  static constexpr int group = 16;
  static constexpr int team_size = size / group;

  Entry slots[size + size / group];

  /// The gap after each group keeps the threads of a warp in different banks.
  static int spaced(int slot) { return slot + (slot >> 4); }
  Entry& operator[](int slot) { return slots[spaced(slot)]; }

  /// Calls `body(slot)` for the first `used` slots at least. It is unrolled, so that all of a thread's loads overlap.
  template <class Body>
  static void for_each_slot([[maybe_unused]] Team team, [[maybe_unused]] int used, Body body) {
#ifdef __CUDACC_RTC__
    REEL_UNROLL
    for (int i = 0; i < group; ++i) body(i * team_size + team.rank);
#else
    for (int slot = 0; slot < used; ++slot) body(slot);
#endif
  }

  /// Sorts each run of 2^`run_levels` slots, which are 16 or more.
  void sort(Team team, int used, int run_levels) {
    in_groups(team, used, 0, [&](Entry* held, int first) {
      const bool descends = run_levels > 4 && (first & group) != 0;
      REEL_UNROLL
      for (int level = 1; level <= 4; ++level) {
        REEL_UNROLL
        for (int bit = level - 1; bit >= 0; --bit) stage(held, bit, descends, 1 << level);
      }
    });
    for (int level = 5; level <= run_levels; ++level) merge(team, used, level, level < run_levels);
  }

  /// Sorts each run of 2^`level` slots that first rises and then falls. With `alternate`, every second one descends.
  void merge(Team team, int used, int level, bool alternate) {
    for (int top = level; top > 0; top -= 4) {
      const int lowest = top > 4 ? top - 4 : 0;
      in_groups(team, used, lowest, [&](Entry* held, int first) {
        const bool descends = alternate && ((first >> level) & 1) != 0;
        REEL_UNROLL
        for (int bit = 3; bit >= 0; --bit) {
          if (bit < top - lowest) stage(held, bit, descends, 0);
        }
      });
    }
  }

  /// Gives `body` each group of slots whose numbers differ only in the four bits from `lowest` on.
  template <class Body>
  void in_groups(Team team, int used, int lowest, Body body) {
    for (int number = team.rank; number < used / group; number += team.size) {
      const int first = ((number >> lowest) << (lowest + 4)) | (number & ((1 << lowest) - 1));
      Entry* const base = slots + spaced(first);
      Entry held[group];
      REEL_UNROLL
      for (int i = 0; i < group; ++i) held[i] = base[spaced(i << lowest)];
      body(held, first);
      REEL_UNROLL
      for (int i = 0; i < group; ++i) base[spaced(i << lowest)] = held[i];
    }
    Team::sync();
  }

  /// Orders the pairs that differ in `bit`. Those with `turning_bit` set go the other way.
  static void stage(Entry* held, int bit, bool descends, int turning_bit) {
    REEL_UNROLL
    for (int pair = 0; pair < group / 2; ++pair) {
      const int i = ((pair >> bit) << (bit + 1)) | (pair & ((1 << bit) - 1));
      const Entry a = held[i];
      const Entry b = held[i | (1 << bit)];
      const bool swaps = (a > b) != (descends != ((i & turning_bit) != 0));
      held[i] = swaps ? b : a;
      held[i | (1 << bit)] = swaps ? a : b;
    }
  }
};

/// The contiguous [rows, length] input, and the [rows, count] results that the last pass writes.
template <class Bits>
struct SortedRows {
  using Entry = EntryFor<Bits>;
  Coding<Bits> coding;
  int64_t rows;
  int64_t length;
  int64_t count;

  void write(int64_t row, int64_t column, Entry entry, const Bits* input, Bits* values, int64_t* indices) const {
    if (row >= rows || column >= count) return;
    values[row * count + column] = coding.element(static_cast<Bits>(entry.key()), input + row * length + entry.index());
    indices[row * count + column] = entry.index();
  }
};

/// Sorts several short rows into the results, or one tile of a long row into `runs`. Gaps are filled with an entry that
/// sorts last.
template <class Bits>
struct SortTiles {
  static constexpr const char* header = "reel/ops/order/merge_sort.kernel.h";
  using Entry = EntryFor<Bits>;
  using Memory = Tile<Entry>;
  SortedRows<Bits> whole;
  int64_t run_levels;
  int64_t tiles_per_row;

  void operator()(Team team, const View<const Bits>& input, const View<uint64_t>& runs, const View<Bits>& values,
                  const View<int64_t>& indices) const {
    REEL_TEAM_MEMORY Memory tile;
    const auto levels = static_cast<int>(run_levels);
    const int column_mask = (1 << levels) - 1;
    int64_t number = team.item;
    const auto first_column = static_cast<uint32_t>(peel(number, tiles_per_row) * Memory::size);
    const int64_t first_row = number << (Memory::levels - levels);
    const int64_t slots_left = (whole.rows - first_row) << levels;
    const int used = slots_left < Memory::size ? static_cast<int>(slots_left) : Memory::size;

    const Bits* const first = input.data + first_row * whole.length;
    const auto length = static_cast<uint32_t>(whole.length);
    Memory::for_each_slot(team, used, [&](int slot) {
      const uint32_t column = first_column + (slot & column_mask);
      const bool exists = slot < used && column < length;
      const Bits key = whole.coding.key(first[exists ? (slot >> levels) * length + column : 0]);
      tile[slot] = exists ? Entry::of(key, column) : Entry::of(~typename Entry::Key{0}, ~0U);
    });
    Team::sync();
    tile.sort(team, used, levels);

    if (runs) {
      Entry* const run = reinterpret_cast<Entry*>(runs.data) + team.item * Memory::size;
      for (int slot = team.rank; slot < used; slot += team.size) run[slot] = tile[slot];
      return;
    }
    for (int slot = team.rank; slot < used; slot += team.size) {
      whole.write(first_row + (slot >> levels), slot & column_mask, tile[slot], input.data, values.data, indices.data);
    }
  }
};

/// How the entries of one row are split into sorted runs. Both numbers are multiples of a tile.
struct Runs {
  int64_t length;
  int64_t total;
};

/// One pass that joins the runs of each row in pairs. For topk the new runs may be cut short.
template <class Entry>
struct MergePass {
  Runs before;
  Runs after;

  /// Where a tile of the output comes from.
  struct Source {
    int64_t row;
    int64_t done;  ///< the entries of its run that come before it
    const Entry* left;
    int64_t left_size;
    const Entry* right;
    int64_t right_size;
  };

  [[nodiscard]] Source source_of(int64_t tile, const uint64_t* runs) const {
    int64_t row = tile;
    int64_t pair = peel(row, after.total / Tile<Entry>::size) * Tile<Entry>::size;
    const int64_t done = peel(pair, after.length);
    const int64_t remaining = before.total - 2 * pair * before.length;
    const int64_t left_size = remaining < before.length ? remaining : before.length;
    const int64_t right_size = remaining - left_size < before.length ? remaining - left_size : before.length;
    const Entry* const left = reinterpret_cast<const Entry*>(runs) + (row + 1) * before.total - remaining;
    return {row, done, left, left_size, left + left_size, right_size};
  }
};

/// How many of the entries before the start of each tile, and before its end, come from the left run. The search is a
/// long chain of loads, which would leave a whole team idle if MergeRuns did it.
template <class Entry>
struct SplitRuns {
  static constexpr const char* header = "reel/ops/order/merge_sort.kernel.h";
  MergePass<Entry> pass;

  void operator()(int64_t item, const View<const uint64_t>& runs, const View<int64_t>& splits) const {
    const auto source = pass.source_of(item / 2, runs.data);
    const int64_t taken = source.done + item % 2 * Tile<Entry>::size;
    int64_t low = taken > source.right_size ? taken - source.right_size : 0;
    for (int64_t high = taken < source.left_size ? taken : source.left_size; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (source.left[middle] > source.right[taken - 1 - middle]) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    splits.data[item] = low;
  }
};

/// Writes one tile of `merged`, or of the results.
template <class Bits>
struct MergeRuns {
  static constexpr const char* header = "reel/ops/order/merge_sort.kernel.h";
  using Entry = EntryFor<Bits>;
  using Memory = Tile<Entry>;
  SortedRows<Bits> whole;
  MergePass<Entry> pass;

  void operator()(Team team, const View<const Bits>& input, const View<const uint64_t>& runs,
                  const View<const int64_t>& splits, const View<uint64_t>& merged, const View<Bits>& values,
                  const View<int64_t>& indices) const {
    REEL_TEAM_MEMORY Memory tile;
    const auto source = pass.source_of(team.item, runs.data);
    const int64_t from_left = splits.data[2 * team.item];

    // The left part rises and the right part falls, which is what the network's last level takes.
    const auto rising = static_cast<int>(splits.data[2 * team.item + 1] - from_left);
    const Entry* const first = source.left + from_left;
    const Entry* const last = source.right + (source.done - from_left);
    Memory::for_each_slot(team, Memory::size, [&](int slot) {
      tile[slot] = *(slot < rising ? first + slot : last + (Memory::size - 1 - slot));
    });
    Team::sync();
    tile.merge(team, Memory::size, Memory::levels, false);

    if (merged) {
      Entry* const run = reinterpret_cast<Entry*>(merged.data) + team.item * Memory::size;
      for (int slot = team.rank; slot < Memory::size; slot += team.size) run[slot] = tile[slot];
      return;
    }
    for (int slot = team.rank; slot < Memory::size; slot += team.size) {
      whole.write(source.row, source.done + slot, tile[slot], input.data, values.data, indices.data);
    }
  }
};

#undef REEL_TEAM_MEMORY

}  // namespace reel::detail::sorting
