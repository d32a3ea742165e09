#pragma once

#include "reel/backend/cuda/store_ports.kernel.h"

// What the host and the tile kernel agree on.
namespace reel::detail::tile {

/// Operands lie in shared memory as lines of this many bytes, in which the copy engine swizzles the 16-byte chunks.
inline constexpr int line_bytes = 128;
inline constexpr int chunk_bytes = 16;
/// The depth of one wgmma.
inline constexpr int step_bytes = 32;
/// One warpgroup loads, and two multiply.
inline constexpr int threads = 3 * 128;

inline constexpr float log2_of_e = 1.4426950408889634F;

/// Two blocks, a cluster, may take neighbouring tiles. Each loads half of the operand that they share for both, which
/// relieves the L2 cache.
enum class Pairing : uint8_t { none, side_by_side, stacked };

/// The part of the result that a block computes at a time, and how it uses shared memory for that.
struct TileShape {
  int bands;  ///< of 64 rows, for each warpgroup
  int columns;
  /// Each warpgroup has a tile of its own, so one stores while the other multiplies. Else they share a taller one.
  bool takes_turns;
  bool splits_depth = false;  ///< it is for split.kernel.h
  Pairing pairing = Pairing::none;
  bool stores_late = false;  ///< a warp stores a tile while it multiplies the next
  /// If not 0, the block's columns of b fit in these, and are loaded only once. The ring then has only a.
  int kept_bytes = 0;

  static constexpr int piece_bytes = 16 * line_bytes;  ///< of results, which a warp passes through shared memory

  [[nodiscard]] constexpr int rows() const { return bands * (takes_turns ? 64 : 128); }
  [[nodiscard]] constexpr bool is_paired() const { return pairing != Pairing::none; }
  [[nodiscard]] constexpr int stacked() const { return pairing == Pairing::stacked ? 2 : 1; }
  /// Whether all of a block's tiles must have the same columns, for an epilogue with so many sums.
  [[nodiscard]] constexpr bool keeps_columns(int sums) const { return sums > 0 || kept_bytes > 0; }

  // In one copy. A transposed operand comes in blocks of 64 columns.
  [[nodiscard]] constexpr int a_box_lines() const {
    return splits_depth ? 64 : rows() / (pairing == Pairing::side_by_side ? 2 : 1);
  }
  [[nodiscard]] constexpr int b_box_lines(bool is_transposed) const { return is_transposed ? 64 : columns / stacked(); }

  // In one stage.
  [[nodiscard]] constexpr int a_bytes() const { return rows() * line_bytes; }
  [[nodiscard]] constexpr int b_bytes(bool is_transposed) const {
    return (is_transposed ? (columns + 63) / 64 * 64 : columns) * line_bytes;
  }
  [[nodiscard]] constexpr int stage_bytes(bool is_transposed) const {
    return a_bytes() + (kept_bytes > 0 ? 0 : b_bytes(is_transposed));
  }

  /// For a warp's pieces.
  [[nodiscard]] constexpr int slots() const { return stores_late ? 2 : 1; }
  [[nodiscard]] constexpr int pieces_bytes() const { return splits_depth ? 0 : 8 * slots() * piece_bytes; }
  [[nodiscard]] constexpr int stages(bool is_transposed) const {
    const int fitting = (most_shared_bytes - other_bytes()) / stage_bytes(is_transposed);
    return fitting < 8 ? fitting : 8;
  }
  [[nodiscard]] constexpr int shared_bytes(bool is_transposed) const {
    return stages(is_transposed) * stage_bytes(is_transposed) + other_bytes();
  }

 private:
  static constexpr int most_shared_bytes = 227 << 10;
  /// With those for alignment and barriers.
  [[nodiscard]] constexpr int other_bytes() const { return 1024 + kept_bytes + pieces_bytes() + 256; }
};

/// CUtensorMap: how the copy engine finds a box of a tensor.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

/// One dimension of a convolution.
struct Slide {
  int32_t outputs = 1;
  int32_t taps = 1;
  int32_t stride = 1;
  int32_t padding = 0;
  int32_t dilation = 1;
};

/// One dimension of the gradient of a strided convolution's input: its stride, taps and padding. A pixel's *phase* is
/// its position modulo the stride, and decides which taps reach it. So each phase is a convolution of its own.
struct Phases {
  int32_t stride = 1;
  int32_t taps = 1;
  int32_t padding = 0;

  /// Each further one is a stride on, and reads the pixel before.
  [[nodiscard]] constexpr int first_tap(int phase) const { return (phase + padding) % stride; }
  [[nodiscard]] constexpr int count_taps(int phase) const { return (taps - first_tap(phase) + stride - 1) / stride; }
  /// How far ahead the first tap reads.
  [[nodiscard]] constexpr int reach(int phase) const { return (phase + padding) / stride; }
};

/// The persistent kernel adds up to so many products.
inline constexpr int most_terms = 6;

/// result[rows, columns] = a[rows, taps * depth] @ b + bias. In a convolution a row of `a` is the patch of one pixel.
struct Problem {
  int32_t rows = 0;
  int32_t columns = 0;
  int32_t depth = 0;
  int32_t flips_taps = 0;   ///< b's taps are taken in reverse, as the gradient of a convolution's input needs
  int32_t is_reversed = 0;  ///< the rows, or a split depth, are taken from the end
  Slide down{};
  Slide across{};
  /// If there are phases, `rows` and the slides are those of one phase.
  Phases phases_down{};
  Phases phases_across{};
  int32_t later_depths[most_terms - 1]{};  ///< of further products, which are added to the first
  const void* bias = nullptr;
  const int32_t* is_wanted = nullptr;  ///< if it is there and 0, the persistent kernel does nothing
  StorePorts ports{};
};

/// Two neighbouring elements.
template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T at[2];
};

/// 16 bytes of one row of the result.
struct Chunk {
  uint32_t word[4];
};

}  // namespace reel::detail::tile
