#include <atomic>

#include "reel/backend/cpu/blocks.h"
#include "reel/backend/cpu/parallel.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail::cpu {
namespace {

template <class Stored, class T>
REEL_VECTORIZED void load(void* __restrict block, const void* memory, Tile tile, TileStrides strides) {
  auto* out = static_cast<BlockElement<T>*>(block);
  const auto* in = static_cast<const BlockElement<Stored>*>(memory);
  for (int64_t r = 0; r < tile.rows; ++r, in += strides.row, out += tile.columns) {
    if (strides.column == 1) {
      for (int64_t c = 0; c < tile.columns; ++c) out[c] = convert<T>(in[c]);
    } else if (strides.column == 0) {
      const T value = convert<T>(*in);
      for (int64_t c = 0; c < tile.columns; ++c) out[c] = value;
    } else {
      for (int64_t c = 0; c < tile.columns; ++c) out[c] = convert<T>(in[c * strides.column]);
    }
  }
}

template <class Stored, class T>
REEL_VECTORIZED void store(void* memory, const void* block, Tile tile, TileStrides strides) {
  auto* out = static_cast<BlockElement<Stored>*>(memory);
  const auto* in = static_cast<const BlockElement<T>*>(block);
  for (int64_t r = 0; r < tile.rows; ++r, in += tile.columns, out += strides.row) {
    if (strides.column == 1) {
      for (int64_t c = 0; c < tile.columns; ++c) out[c] = convert<Stored>(in[c]);
    } else {
      for (int64_t c = 0; c < tile.columns; ++c) out[c * strides.column] = convert<Stored>(in[c]);
    }
  }
}

/// Calls `eight(index in the block, byte)` for the bytes that lie wholly in a tile, and `one(index, bit)` for the rest.
template <class Eight, class One>
void for_each_bit(int64_t first, Tile tile, TileStrides strides, const Eight& eight, const One& one) {
  for (int64_t r = 0; r < tile.rows; ++r) {
    for (int64_t c = 0; c < tile.columns;) {
      const int64_t bit = first + r * strides.row + c * strides.column;
      const bool is_whole = strides.column == 1 && bit % 8 == 0 && c + 8 <= tile.columns;
      is_whole ? eight(r * tile.columns + c, bit / 8) : one(r * tile.columns + c, bit);
      c += is_whole ? 8 : 1;
    }
  }
}

}  // namespace

void load_bits(void* block, const std::byte* memory, int64_t first, Tile tile, TileStrides strides) {
  auto* out = static_cast<uint8_t*>(block);
  const auto* in = reinterpret_cast<const uint8_t*>(memory);
  const auto eight = [&](int64_t index, int64_t byte) {
    // Byte i of the word keeps bit i, which the addition carries to its top.
    const uint64_t kept = in[byte] * 0x0101010101010101U & 0x8040201008040201U;
    const uint64_t bools = (kept + 0x7F7F7F7F7F7F7F7FU) >> 7 & 0x0101010101010101U;
    std::memcpy(out + index, &bools, 8);
  };
  for_each_bit(first, tile, strides, eight,
               [&](int64_t index, int64_t bit) { out[index] = in[bit / 8] >> bit % 8 & 1; });
}

void store_bits(std::byte* memory, int64_t first, const void* block, Tile tile, TileStrides strides) {
  auto* out = reinterpret_cast<uint8_t*>(memory);
  const auto* in = static_cast<const uint8_t*>(block);
  const auto eight = [&](int64_t index, int64_t byte) {
    uint64_t bools = 0;
    std::memcpy(&bools, in + index, 8);
    out[byte] = static_cast<uint8_t>(bools * 0x0102040810204080U >> 56);  // moves bit 8i to bit 56 + i
  };
  for_each_bit(first, tile, strides, eight, [&](int64_t index, int64_t bit) {
    const std::atomic_ref shared(out[bit / 8]);  // with another thread's tile, maybe
    const auto mine = static_cast<uint8_t>(1U << bit % 8);
    in[index] != 0 ? shared.fetch_or(mine, std::memory_order_relaxed)
                   : shared.fetch_and(~mine, std::memory_order_relaxed);
  });
}

Loader loader(DType dtype) {
  return dispatch_all(dtype, []<class Stored>() -> Loader {
    return load<Stored, std::conditional_t<is_real_type<Stored> || same_type<Stored, bool>, Math<Stored>, int64_t>>;
  });
}

Storer storer(DType dtype, DType block_type) {
  return dispatch_all(dtype, [&]<class Stored>() {
    return dispatch_math(block_type, []<class T>() -> Storer { return store<Stored, T>; });
  });
}

}  // namespace reel::detail::cpu
