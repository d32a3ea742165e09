#pragma once

#include <algorithm>
#include <bit>
#include <type_traits>
#include <utility>

#include "reel/backend/cpu/isa.h"
#include "reel/tensor/half.kernel.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#ifndef REEL_ISA
#define REEL_ISA baseline
#endif

#if defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define REEL_VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__F16C__)
#define REEL_VECTOR_BYTES 32
#else
#define REEL_VECTOR_BYTES 16
#endif

/// Before a loop with few turns over an array that has to stay in registers.
#define REEL_UNROLLED _Pragma("GCC unroll 16")
/// For a lambda that touches such an array.
#define REEL_INLINED __attribute__((always_inline))

// The compiler's vector types at the width of this file's instruction set, and what their operators lack. Only
// *.simd.cpp files include this.
namespace reel::detail::cpu {
inline namespace REEL_ISA {

inline constexpr Isa this_isa = Isa::REEL_ISA;
inline constexpr int vector_bytes = REEL_VECTOR_BYTES;
inline constexpr int vector_registers = vector_bytes == 64 ? 32 : 16;

template <class T>
inline constexpr int lanes = vector_bytes / sizeof(T);

template <class T, int count>
struct VectorOf {
  using Type [[gnu::vector_size(count * sizeof(T))]] = T;
};
template <class T, int count = lanes<T>>
using Vector = typename VectorOf<T, count>::Type;
using Floats = Vector<float>;

template <class V>
using Element = std::remove_cvref_t<decltype(V{}[0])>;
/// What comparing two V gives: all ones in a lane where it holds.
template <class V>
using Mask = decltype(V{} < V{});

template <class T>
[[gnu::always_inline]] inline Vector<T> splat(T value) {
  return value - Vector<T>{};  // A sum would turn -0 into 0.
}

/// 0, 1, 2 and so on.
template <class V>
[[gnu::always_inline]] inline V lane_numbers() {
  return []<size_t... i>(std::index_sequence<i...>) {
    return V{static_cast<Element<V>>(i)...};
  }(std::make_index_sequence<lanes<Element<V>>>());
}

/// A vector whose first `count` lanes come from `source`, and whose others are 0. No memory beyond them is read.
template <class V>
[[gnu::always_inline]] inline V read_lanes(const void* source, int64_t count) {
  constexpr int64_t size = sizeof(Element<V>);
  V result{};
#if REEL_VECTOR_BYTES == 64
  if (count * size < int64_t{sizeof(V)}) {
    const __m512i bytes = _mm512_maskz_loadu_epi8((uint64_t{1} << count * size) - 1, source);
    std::memcpy(&result, &bytes, sizeof(V));
    return result;
  }
#elif REEL_VECTOR_BYTES == 32
  if constexpr (size >= 4 && sizeof(V) == 32) {
    if (count * size < 32) {
      const auto wanted = lane_numbers<Vector<int32_t>>() < static_cast<int32_t>(count * size / 4);
      return std::bit_cast<V>(_mm256_maskload_epi32(static_cast<const int*>(source), std::bit_cast<__m256i>(wanted)));
    }
  }
#endif
  if (count * size < int64_t{sizeof(V)}) {
    std::memcpy(&result, source, count * size);
  } else {
    std::memcpy(&result, source, sizeof(V));
  }
  return result;
}

template <class V>
[[gnu::always_inline]] inline void write_lanes(void* target, V values, int64_t count) {
  constexpr int64_t size = sizeof(Element<V>);
  if (count * size >= int64_t{sizeof(V)}) {
    std::memcpy(target, &values, sizeof(V));
    return;
  }
#if REEL_VECTOR_BYTES == 64
  __m512i bytes{};
  std::memcpy(&bytes, &values, sizeof(V));
  _mm512_mask_storeu_epi8(target, (uint64_t{1} << count * size) - 1, bytes);
#else
  const V copy = values;  // so that the usual case keeps `values` in a register
  std::memcpy(target, &copy, count * size);
#endif
}

/// The first `count` elements, or a whole vector if that is fewer. Half types are widened to float.
template <class T>
[[gnu::always_inline]] inline Vector<Math<T>> load(const T* source, int64_t count = lanes<Math<T>>) {
  if constexpr (!is_half_type<T>) {
    return read_lanes<Vector<T>>(source, count);
  } else {
    const auto bits = read_lanes<Vector<uint16_t, lanes<float>>>(source, count);
#if REEL_VECTOR_BYTES == 64
    // The forms with a mask spare GCC 12 a false warning.
    if constexpr (same_type<T, Float16>) return _mm512_maskz_cvtph_ps(0xffff, std::bit_cast<__m256i>(bits));
    const auto words =
        std::bit_cast<Vector<uint32_t>>(_mm512_maskz_cvtepu16_epi32(0xffff, std::bit_cast<__m256i>(bits)));
#elif REEL_VECTOR_BYTES == 32
    if constexpr (same_type<T, Float16>) return _mm256_cvtph_ps(std::bit_cast<__m128i>(bits));
    const auto words = std::bit_cast<Vector<uint32_t>>(_mm256_cvtepu16_epi32(std::bit_cast<__m128i>(bits)));
#else
    const auto words = __builtin_convertvector(bits, Vector<uint32_t>);
    if constexpr (same_type<T, Float16>) {  // as Float16's own conversion
      const auto shifted = (words & 0x7fffU) << 13;
      const auto finite = std::bit_cast<Vector<uint32_t>>(std::bit_cast<Floats>(shifted) * 0x1p112F);
      return std::bit_cast<Floats>((words & 0x8000U) << 16 | (shifted >= 0x0f800000U ? shifted | 0x7f800000U : finite));
    }
#endif
    return std::bit_cast<Floats>(words << 16);
  }
}

/// The counterpart of load().
template <class T>
[[gnu::always_inline]] inline void store(T* target, Vector<Math<T>> values, int64_t count = lanes<Math<T>>) {
  if constexpr (!is_half_type<T>) {
    write_lanes(target, values, count);
  } else {
    using Halves = Vector<uint16_t, lanes<float>>;
    Halves bits{};
    if constexpr (same_type<T, BFloat16>) {  // as BFloat16's own conversion
      const auto words = std::bit_cast<Vector<uint32_t>>(values);
      const auto rounded = (words + 0x7fffU + (words >> 16 & 1U)) >> 16;
      bits = __builtin_convertvector((words & 0x7fffffffU) > 0x7f800000U ? splat(0x7fc0U) : rounded, Halves);
    } else {
#if REEL_VECTOR_BYTES == 64
      bits = std::bit_cast<Halves>(_mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
#elif REEL_VECTOR_BYTES == 32
      bits = std::bit_cast<Halves>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
      for (int i = 0; i < lanes<float>; ++i) bits[i] = Float16(values[i]).bits;
#endif
    }
    write_lanes(target, bits, count);
  }
}

/// Calls `body(first, count)` for each vector of T in [0, size). Only the last count can be less than the lanes.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_vector(int64_t size, const Body& body) {
  int64_t first = 0;
  for (; first + lanes<T> <= size; first += lanes<T>) body(first, std::integral_constant<int64_t, lanes<T>>());
  if (first < size) body(first, size - first);
}

/// Calls `body(row, vector)` for each register of a tile.
template <int rows, int vectors, class Body>
[[gnu::always_inline]] inline void for_each_register(const Body& body) {
  REEL_UNROLLED
  for (int r = 0; r < rows; ++r) {
    REEL_UNROLLED
    for (int v = 0; v < vectors; ++v) body(r, v);
  }
}

/// A product that the compiler does not fuse with a later sum.
template <class V>
[[gnu::always_inline]] inline V rounded_product(V a, V b) {
  V product = a * b;
#if defined(__x86_64__)
  asm("" : "+v"(product));
#elif defined(__aarch64__)
  asm("" : "+w"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

/// NaN wins, as in math::maximum.
template <class V>
[[gnu::always_inline]] inline V maximum(V a, V b) {
  const V larger = a > b ? a : b;
  return a != a ? a : larger;  // NOLINT(misc-redundant-expression)
}

template <class V>
[[gnu::always_inline]] inline V minimum(V a, V b) {
  const V smaller = a < b ? a : b;
  return a != a ? a : smaller;  // NOLINT(misc-redundant-expression)
}

template <int distance, class V, size_t... i>
[[gnu::always_inline]] inline V exchange_lanes(V values, std::index_sequence<i...> /*lanes*/) {
  return __builtin_shufflevector(values, values, (i ^ distance)...);
}

/// Joins all lanes, as a tree.
template <class V, class Join, int distance = lanes<Element<V>> / 2>
[[gnu::always_inline]] inline Element<V> fold_lanes(V values, const Join& join) {
  values = join(values, exchange_lanes<distance>(values, std::make_index_sequence<lanes<Element<V>>>()));
  if constexpr (distance == 1) {
    return values[0];
  } else {
    return fold_lanes<V, Join, distance / 2>(values, join);
  }
}

template <class V>
[[gnu::always_inline]] inline Element<V> sum_of_lanes(V values) {
  return fold_lanes(values, [](V a, V b) { return a + b; });
}

template <class M>
[[gnu::always_inline]] inline bool any(M mask) {
#if REEL_VECTOR_BYTES == 32
  if constexpr (sizeof(M) == 32) return _mm256_movemask_epi8(std::bit_cast<__m256i>(mask)) != 0;
#endif
  return fold_lanes(mask, [](M a, M b) { return a | b; }) != 0;
}

/// The lanes of `a` and `b` in turn, from lane `first` of each.
template <int first, class V, size_t... i>
[[gnu::always_inline]] inline V interleave(V a, V b, std::index_sequence<i...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (first + i / 2 + i % 2 * sizeof...(i))...);
}

/// Transposes a square. Each round moves one bit of the row's number into the lane's.
template <class V, int count>
[[gnu::always_inline]] inline void transpose_square(V (&rows)[count]) {
  REEL_UNROLLED
  for (int round = 1; round < count; round *= 2) {
    V mixed[count];
    REEL_UNROLLED
    for (int i = 0; i < count / 2; ++i) {
      mixed[2 * i] = interleave<0>(rows[i], rows[i + count / 2], std::make_index_sequence<count>());
      mixed[2 * i + 1] = interleave<count / 2>(rows[i], rows[i + count / 2], std::make_index_sequence<count>());
    }
    REEL_UNROLLED
    for (int i = 0; i < count; ++i) rows[i] = mixed[i];
  }
}

/// One square of transpose(), or part of one. Inlined into a loop, it would keep a pointer for each line on the stack.
template <class From, class T, bool is_whole>
[[gnu::noinline]] void transpose_part(const From* source, int64_t source_pitch, T* target, int64_t target_pitch,
                                      int64_t rows, int64_t columns) {
  constexpr int side = lanes<T>;
  constexpr int ahead = 64;  // The processor does not follow so many short streams by itself.
  if constexpr (is_whole) rows = columns = side;
  Vector<T> square[side] = {};
  REEL_UNROLLED
  for (int i = 0; i < side; ++i) {
    if (i < rows) square[i] = load(source + i * source_pitch, columns);
    if (is_whole) __builtin_prefetch(source + i * source_pitch + ahead);
  }
  transpose_square(square);
  REEL_UNROLLED
  for (int i = 0; i < side; ++i) {
    if (i < columns) store(target + i * target_pitch, square[i], rows);
    if (is_whole) __builtin_prefetch(target + i * target_pitch + ahead, 1);
  }
}

/// target[c * target_pitch + r] = source[r * source_pitch + c]. A half type may be widened on the way.
template <class From, class T>
void transpose(const From* source, int64_t source_pitch, T* target, int64_t target_pitch, int64_t rows,
               int64_t columns) {
  if (rows == 0 || columns == 0) return;
  const int64_t height = std::min<int64_t>(rows, lanes<T>);
  const int64_t width = std::min<int64_t>(columns, lanes<T>);
  const auto part =
      height == lanes<T> && width == lanes<T> ? transpose_part<From, T, true> : transpose_part<From, T, false>;
  const auto move = [&](int64_t r, int64_t c) {
    // A last square overlaps the one before it.
    r = std::min(r, rows - height);
    c = std::min(c, columns - width);
    part(source + r * source_pitch + c, source_pitch, target + c * target_pitch + r, target_pitch, height, width);
  };
  // The inner loop runs along the longer lines, so that few streams of memory are open at a time.
  if (rows > columns) {
    for (int64_t c = 0; c < columns; c += width) {
      for (int64_t r = 0; r < rows; r += height) move(r, c);
    }
  } else {
    for (int64_t r = 0; r < rows; r += height) {
      for (int64_t c = 0; c < columns; c += width) move(r, c);
    }
  }
}

}  // namespace REEL_ISA
}  // namespace reel::detail::cpu
