// Gathers, and sums or extremes into a table, with a tight loop along the innermost axis of the selection.
#include <algorithm>
#include <cmath>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/portable.h"
#include "reel/ops/index/extreme.kernel.h"
#include "reel/tensor/layout.h"

namespace reel::detail::indexing {
namespace {

enum Slot : uint8_t { table, wide, narrow, values };

/// Where everything is contiguous. It stops at a position that is not plainly in the row, and returns how far it got.
int64_t take_from_row(const uint32_t* row, int64_t extent, const int64_t* positions, uint32_t* target, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    if (static_cast<uint64_t>(positions[i]) >= static_cast<uint64_t>(extent)) return i;
    target[i] = row[positions[i]];
  }
  return count;
}

/// A gather: each element of a row has a position of its own.
PlanPtr take_elements(const SelectionWalk& walk) {
  return make_plan("cpu", 0, [walk](const Run& run) {
    const int64_t length = walk.space.axes[0].size;
    cpu::parallel_for(walk.space.count, 2, [&](int64_t begin, int64_t end) {
      // Copies, so that the compiler knows that no store changes them.
      const Place stride = walk.space.axes[0].stride;
      const Lookup lookup = walk.lookup;
      const auto* source = run.at<const uint32_t>(table);
      const auto* positions = run.at<const int64_t>(wide);
      auto* target = run.at<uint32_t>(values);
      while (begin < end) {
        const int64_t last = std::min(end, begin - begin % length + length);
        if (stride.table == 0 && stride.position == 1 && stride.value == 1 && lookup.step == 1) {
          const Place at = walk.space.locate(begin);
          begin +=
              take_from_row(source + at.table, lookup.extent, positions + at.position, target + at.value, last - begin);
          if (begin == last) continue;
        }
        for (Place at = walk.space.locate(begin); begin < last; ++begin, at.advance(stride, 1)) {
          int64_t chosen = positions[at.position];
          const bool is_plain = static_cast<uint64_t>(chosen) < static_cast<uint64_t>(lookup.extent);
          target[at.value] = is_plain || lookup.admits(chosen, run.guard) ? source[at.table + chosen * lookup.step] : 0;
        }
      }
    });
  });
}

REEL_VECTORIZED void add_row(float* __restrict sums, const float* addends, int64_t length) {
  for (int64_t i = 0; i < length; ++i) sums[i] += addends[i];
}

// NaN wins in these two.
REEL_VECTORIZED void keep_larger(float* __restrict held, const float* offered, int64_t length) {
  for (int64_t i = 0; i < length; ++i) held[i] = offered[i] > held[i] || std::isnan(offered[i]) ? offered[i] : held[i];
}

REEL_VECTORIZED void keep_smaller(float* __restrict held, const float* offered, int64_t length) {
  for (int64_t i = 0; i < length; ++i) held[i] = offered[i] < held[i] || std::isnan(offered[i]) ? offered[i] : held[i];
}

using CombineRow = void (*)(float* held, const float* offered, int64_t length);

/// Null unless the innermost axis is a contiguous row with one position, in bundles of `width`. Rows may go to the same
/// place, so they are taken in their order, and threads share the columns.
PlanPtr combine_rows(const SelectionWalk& walk, int width, CombineRow combine) {
  const Axis inner = walk.space.axes[0];
  if (inner.stride.position != 0 || inner.stride.table != width || inner.stride.value != width) return nullptr;
  return make_plan("cpu", 0, [=](const Run& run) {
    constexpr int64_t band = 64;
    const int64_t length = inner.size * width;
    const Positions positions{run.at<const int64_t>(wide), run.at<const int32_t>(narrow)};
    cpu::parallel_for(ceil_div(length, band), walk.space.count / inner.size * band, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * band;
      for (int64_t element = 0; element < walk.space.count; element += inner.size) {
        const Place at = walk.space.locate(element);
        int64_t chosen = positions[at.position];
        if (!walk.lookup.admits(chosen, run.guard)) continue;
        combine(run.at<float>(table) + at.table + chosen * walk.lookup.step + first,
                run.at<const float>(values) + at.value + first, std::min(end * band, length) - first);
      }
    });
  });
}

template <int width>
PlanPtr by_rows(const Node& node) {
  if (const auto sum = cpu::launched<Accumulate<float, width>>(node)) return combine_rows(sum->walk, width, add_row);
  const auto extreme = cpu::launched<KeepExtreme<float, width>>(node);
  if (!extreme) return nullptr;
  return combine_rows(extreme->walk, width, extreme->combine == Combine::maximum ? keep_larger : keep_smaller);
}

PlanPtr build(const Node& node) {
  if (PlanPtr plan = by_rows<4>(node)) return plan;
  if (PlanPtr plan = by_rows<1>(node)) return plan;
  const auto gather = cpu::launched<Take<uint32_t, 1>>(node);
  const bool applies = gather && gather->walk.lookup.skips == 0 && node.operands[wide].defined();
  return applies ? take_elements(gather->walk) : nullptr;
}

const cpu::RegisterInsteadOfPortable<build> kernel("select by rows");

}  // namespace
}  // namespace reel::detail::indexing
