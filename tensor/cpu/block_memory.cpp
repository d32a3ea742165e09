#include "reel/tensor/cpu/blocks.h"
#include "reel/tensor/cpu/parallel.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail::cpu {
namespace {

template <class Stored, class T>
REEL_VECTORIZED void load(void* __restrict block, const void* memory, Tile tile, TileStrides strides) {
  auto* out = static_cast<Held<T>*>(block);
  const auto* in = static_cast<const Held<Stored>*>(memory);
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
  auto* out = static_cast<Held<Stored>*>(memory);
  const auto* in = static_cast<const Held<T>*>(block);
  for (int64_t r = 0; r < tile.rows; ++r, in += tile.columns, out += strides.row) {
    if (strides.column == 1) {
      for (int64_t c = 0; c < tile.columns; ++c) out[c] = convert<Stored>(in[c]);
    } else {
      for (int64_t c = 0; c < tile.columns; ++c) out[c * strides.column] = convert<Stored>(in[c]);
    }
  }
}

}  // namespace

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
