#pragma once

#include "reel/tensor/half.kernel.h"

// Two things that keep a windowed kernel bound by memory: wide loads, and coordinates without a division.
namespace reel::detail {

/// N neighbouring elements. On the GPU they move in one instruction, so their address must be aligned to match.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Neighbours {
  T at[N];

  static Neighbours load(const T* address) {
#ifdef __CUDACC_RTC__
    return *reinterpret_cast<const Neighbours*>(address);
#else
    Neighbours values;
    memcpy(&values, address, sizeof(values));
    return values;
#endif
  }

  void store(T* address) const {
#ifdef __CUDACC_RTC__
    *reinterpret_cast<Neighbours*>(address) = *this;
#else
    memcpy(address, this, sizeof(*this));
#endif
  }
};

/// Rounds N computed values and stores them.
template <class T, int N>
void store_rounded(T* address, const Math<T> (&values)[N]) {
  Neighbours<T, N> rounded;
  REEL_UNROLL
  for (int i = 0; i < N; ++i) rounded.at[i] = convert<T>(values[i]);
  rounded.store(address);
}

/// What a kernel does with its results, unless a store is fused into it.
struct StoreRounded {
  template <class T, class Int, int N>
  void operator()(T* target, Int offset, const Math<T> (&values)[N]) const {
    store_rounded(target + offset, values);
  }
};

/// A dimension's size, with the reciprocal that divides any number below 2^31 by it (Granlund and Montgomery, 1994).
struct Extent {
  int64_t size;
  uint32_t reciprocal;
  uint32_t shift;

  /// Returns `flat % size` and leaves `flat / size`.
  template <class Int>
  Int peel(Int& flat) const {
    const Int whole = flat;
    if constexpr (sizeof(Int) == 4) {
      flat = static_cast<Int>(static_cast<uint64_t>(static_cast<uint32_t>(whole)) * reciprocal >> shift);
    } else {
      flat = whole / size;
    }
    return whole - flat * static_cast<Int>(size);
  }
};

template <class Int>
Int smaller_of(Int a, Int b) {
  return a < b ? a : b;
}
template <class Int>
Int larger_of(Int a, Int b) {
  return a < b ? b : a;
}

#ifdef __CUDACC_RTC__
template <class Int>
Int thread_number() {
  return static_cast<Int>(blockIdx.x) * static_cast<Int>(blockDim.x) + static_cast<Int>(threadIdx.x);
}
#endif

}  // namespace reel::detail
