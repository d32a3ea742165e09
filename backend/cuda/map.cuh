#pragma once

#include "reel/backend/cuda/overlap.cuh"
#include "reel/backend/cuda/signature.kernel.h"
#include "reel/backend/cuda/terms.cuh"
#include "reel/backend/portable/reduce.kernel.h"

// The building blocks of the kernels that map_source.cpp generates.
namespace reel::detail {

/// Returns `flat % size` and leaves `flat / size`. Below 2^31 a multiplication and a shift do the division.
inline uint32_t peel_off(uint32_t& flat, int64_t size, int64_t magic) {
  const uint32_t whole = flat;
  flat = (__umulhi(whole, static_cast<uint32_t>(magic)) + whole) >> static_cast<uint32_t>(magic >> 32);
  return whole - flat * static_cast<uint32_t>(size);
}

inline uint64_t peel_off(uint64_t& flat, int64_t size, int64_t /*magic*/) {
  const uint64_t whole = flat;
  flat = whole / size;
  return whole - flat * size;
}

/// What does not fit becomes a number that no 32-bit position has.
inline uint32_t narrowed_index(int64_t index) { return index >> 31 == 0 ? static_cast<uint32_t>(index) : ~0U; }

#ifdef __CUDA_ARCH__
/// Never faults, and never changes what a later load finds.
inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
#endif

/// N stored elements, packed in registers so that they move in loads and stores of up to 16 bytes.
template <class T, int N>
struct Pack {
  static constexpr int bytes = sizeof(T) * N;
  static constexpr int words = (bytes + 3) / 4;
  uint32_t word[words];

  T get(int i) const {
    T value;
    if constexpr (sizeof(T) == 8) {
      value = bits_as<T>(uint64_t{word[2 * i + 1]} << 32 | word[2 * i]);
    } else {
      const uint32_t part = word[i * sizeof(T) / 4] >> (i * sizeof(T) % 4 * 8);
      memcpy(&value, &part, sizeof(T));
    }
    return value;
  }

  /// Elements that share a word must be set in rising order.
  void set(int i, T value) {
    if constexpr (sizeof(T) == 8) {
      word[2 * i] = static_cast<uint32_t>(bits_as<uint64_t>(value));
      word[2 * i + 1] = static_cast<uint32_t>(bits_as<uint64_t>(value) >> 32);
    } else {
      uint32_t part = 0;
      memcpy(&part, &value, sizeof(T));
      const int shift = i * sizeof(T) % 4 * 8;
      word[i * sizeof(T) / 4] = shift == 0 ? part : word[i * sizeof(T) / 4] | part << shift;
    }
  }

  /// As set(), with the conversion to T.
  template <class From>
  void put(int i, From value) {
    if constexpr (is_half_type<T> && same_type<From, float> && N > 1) {
      word[i / 2] = i % 2 == 0 ? bits_as<uint32_t>(value) : rounded_pair<T>(bits_as<float>(word[i / 2]), value);
    } else {
      set(i, convert<T>(value));
    }
  }

  /// The first `count` elements, `stride` apart; the others become zero.
  template <class Index>
  void load(const T* from, Index stride, int count) {
    REEL_UNROLL
    for (int i = 0; i < N; ++i) set(i, i < count ? from[i * stride] : T());
  }

  template <class Index>
  void store(T* to, Index stride, int count) const {
    REEL_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) to[i * stride] = get(i);
    }
  }

  void load_aligned(const T* from, int count) {
    if (count < N) return load(from, 1, count);
    if constexpr (words >= 4) {
      REEL_UNROLL
      for (int w = 0; w < words; w += 4) {
        const uint4 chunk = reinterpret_cast<const uint4*>(from)[w / 4];
        word[w] = chunk.x, word[w + 1] = chunk.y, word[w + 2] = chunk.z, word[w + 3] = chunk.w;
      }
    } else if constexpr (words == 2) {
      const uint2 chunk = *reinterpret_cast<const uint2*>(from);
      word[0] = chunk.x, word[1] = chunk.y;
    } else {
      word[0] = *reinterpret_cast<const uint32_t*>(from);
    }
  }

  /// In whole 16 bytes that will not be read soon, and so are the first to leave the caches.
  void stream_from(const T* from) {
    REEL_UNROLL
    for (int w = 0; w < words; w += 4) {
      const uint4 chunk = __ldcs(reinterpret_cast<const uint4*>(from) + w / 4);
      word[w] = chunk.x, word[w + 1] = chunk.y, word[w + 2] = chunk.z, word[w + 3] = chunk.w;
    }
  }
  void stream_to(T* to) const {
    REEL_UNROLL
    for (int w = 0; w < words; w += 4)
      __stcs(reinterpret_cast<uint4*>(to) + w / 4, uint4{word[w], word[w + 1], word[w + 2], word[w + 3]});
  }

  void store_aligned(T* to, int count) const {
    if (count < N) return store(to, 1, count);
    if constexpr (words >= 4) {
      REEL_UNROLL
      for (int w = 0; w < words; w += 4)
        reinterpret_cast<uint4*>(to)[w / 4] = {word[w], word[w + 1], word[w + 2], word[w + 3]};
    } else if constexpr (words == 2) {
      *reinterpret_cast<uint2*>(to) = {word[0], word[1]};
    } else {
      *reinterpret_cast<uint32_t*>(to) = word[0];
    }
  }
};

template <class ReduceOp, class T>
struct Total {
  T value = ReduceOp::template identity<T>();

  void add(T other) { value = ReduceOp::join(value, other); }
  void merge(const Total& other) { add(other.value); }
  T result() const { return value; }
};

#if __CUDA_ARCH__ >= 800
template <>
inline void Total<MaxOf, float>::add(float other) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(other));
}
#endif

template <class T>
struct Argmax {
  int64_t index = math::highest<int64_t>();
  T value = math::lowest<T>();

  void add(T other, int64_t other_index) {
    if (other < value) return;  // the usual case, in one comparison
    if (math::beats(other, other_index, value, index)) value = other, index = other_index;
  }
  void merge(const Argmax& other) { add(other.value, other.index); }
  int64_t result() const { return index; }
};

inline char* parking() {
  extern __shared__ uint4 parked_vectors[];
  return reinterpret_cast<char*>(parked_vectors);
}

template <int Threads>
uint4* exchange_slots() {
  __shared__ uint4 slots[Threads];
  return slots;
}

/// Merges the accumulators of the `Lanes` threads of a row, whose numbers are `Stride` apart, and gives all of them the
/// result. Every thread of the block must call it.
template <int Lanes, int Stride, int Threads, class Accumulator>
void merge_across(Accumulator& mine) {
  constexpr int span = Lanes * Stride;
  constexpr int words = sizeof(Accumulator) / 4;
  REEL_UNROLL
  for (int distance = Stride; distance < span && distance < 32; distance *= 2) {
    uint32_t raw[words];
    memcpy(raw, &mine, sizeof(mine));
    REEL_UNROLL
    for (int w = 0; w < words; ++w) raw[w] = __shfl_xor_sync(0xffffffffU, raw[w], distance);
    Accumulator other;
    memcpy(&other, raw, sizeof(other));
    mine.merge(other);
  }
  if constexpr (Lanes > 1 && span > 32) {
    constexpr int step = Stride > 32 ? Stride : 32;
    auto* slots = reinterpret_cast<Accumulator*>(exchange_slots<Threads>());
    slots[threadIdx.x] = mine;
    __syncthreads();
    const unsigned first = threadIdx.x & ~(span - step);
    if constexpr (Stride == 1 && words > 1 && span >= 256) {  // Such merges are slow, so the lanes share them.
      mine = slots[(threadIdx.x & ~(span - 1)) + threadIdx.x % (span / 32) * 33];
      merge_across<span / 32, 1, Threads>(mine);
    } else {
      mine = slots[first];
      REEL_UNROLL
      for (int other = step; other < span; other += step) mine.merge(slots[first + other]);
    }
    __syncthreads();
  }
}

/// Adds to the values of the first `Lanes` threads those of the same lanes of the block's other rows. Every thread of
/// the block must call it.
template <int Lanes, int Threads, int N>
void merge_rows(float (&values)[N]) {
  __shared__ float all[N][Threads];
  __syncthreads();
  REEL_UNROLL
  for (int i = 0; i < N; ++i) all[i][threadIdx.x] = values[i];
  __syncthreads();
  for (int other = Lanes + threadIdx.x; threadIdx.x < Lanes && other < Threads; other += Lanes) {
    REEL_UNROLL
    for (int i = 0; i < N; ++i) values[i] += all[i][other];
  }
}

}  // namespace reel::detail
