#pragma once

#include "reel/runtime/argument.kernel.h"
#include "reel/tensor/half.kernel.h"

// What a portable kernel sees. backend/portable/launch.h explains how to write and launch one.
namespace reel::detail {

inline constexpr int max_view_rank = 8;

struct ViewLayout {
  int64_t size[max_view_rank];
  int64_t stride[max_view_rank];
  int64_t rank;

  /// Where element number `flat`, in row-major order, lies.
  [[nodiscard]] int64_t offset_of(int64_t flat) const {
    int64_t offset = 0;
    REEL_UNROLL
    for (int d = max_view_rank - 1; d > 0; --d) {
      if (d < rank) offset += peel(flat, size[d]) * stride[d];
    }
    return offset + flat * stride[0];
  }

  /// Returns `flat % count` and leaves `flat / count`. 32-bit division is several times faster, on both devices.
  static int64_t peel(int64_t& flat, int64_t count) {
    const int64_t whole = flat;
    flat = ((whole | count) >> 32) == 0 ? static_cast<uint32_t>(whole) / static_cast<uint32_t>(count) : whole / count;
    return whole - flat * count;
  }
};

inline int64_t peel(int64_t& flat, int64_t count) { return ViewLayout::peel(flat, count); }

/// A strided operand: read if T is const, else written. `data` is null for an undefined tensor.
template <class T>
struct View : ViewLayout {
  T* data;

  /// The element at these leading coordinates.
  template <class... Coordinates>
  T& operator()(Coordinates... coordinates) const {
    int64_t offset = 0;
    int d = 0;
    ((offset += static_cast<int64_t>(coordinates) * stride[d++]), ...);
    return data[offset];
  }

  /// Element number `flat`, in row-major order.
  T& operator[](int64_t flat) const { return data[offset_of(flat)]; }
  explicit operator bool() const { return data != nullptr; }
};

/// The threads that work on one item together: a block on the GPU, a single thread on the CPU.
/// Share a loop as `for (int64_t i = team.rank; i < n; i += team.size)`.
struct Team {
  int64_t item;
  int rank;
  int size;

  /// A barrier for the team, which also makes its writes visible to all members.
  static void sync() {
#ifdef __CUDACC_RTC__
    __syncthreads();
#endif
  }
};

/// Adds atomically on the GPU. On the CPU the kernel must be launched with `.serial = true` if items can collide.
template <class T>
void atomic_add(T& target, Math<T> value) {
#ifdef __CUDACC_RTC__
  if constexpr (same_type<T, float> || same_type<T, double> || same_type<T, int32_t>) {
    atomicAdd(&target, value);
  } else if constexpr (sizeof(T) == 8) {
    atomicAdd(reinterpret_cast<unsigned long long*>(&target), static_cast<unsigned long long>(value));
  } else {  // Narrow types go through the word that holds them.
    const auto address = reinterpret_cast<uint64_t>(&target);
    auto* word = reinterpret_cast<uint32_t*>(address & ~uint64_t{3});
    const uint32_t shift = (address & 3) * 8;
    const uint32_t mask = (1U << (8 * sizeof(T))) - 1;
    for (uint32_t seen = *word;;) {
      uint32_t part = (seen >> shift) & mask;
      T element;
      memcpy(&element, &part, sizeof(T));
      element = convert<T>(static_cast<Math<T>>(element) + value);
      memcpy(&part, &element, sizeof(T));
      const uint32_t found = atomicCAS(word, seen, (seen & ~(mask << shift)) | (part << shift));
      if (found == seen) return;
      seen = found;
    }
  }
#else
  target = convert<T>(static_cast<Math<T>>(target) + value);
#endif
}

}  // namespace reel::detail
