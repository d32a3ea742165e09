#pragma once

// The start of all code that is compiled twice: by the host compiler for the CPU, and by NVRTC for the GPU.
// Files named *.kernel.h and *.cuh are embedded in the library. NVRTC has no standard headers, so they include only
// each other.

#ifdef __CUDACC_RTC__
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;
#define REEL_UNROLL _Pragma("unroll")
#else
#include <cmath>
#include <cstdint>
#include <cstring>
#define REEL_UNROLL
#endif

#ifdef __NVCC__
#define REEL_HOST_DEVICE __host__ __device__
#else
#define REEL_HOST_DEVICE
#endif

namespace reel::detail {

template <class A, class B>
inline constexpr bool same_type = false;
template <class A>
inline constexpr bool same_type<A, A> = true;

template <class To, class From>
REEL_HOST_DEVICE To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

/// A number that reaches a kernel when it runs, so that one plan serves all values. A replay cannot change a kernel's
/// parameters, so it points `slot` at memory that it refreshes.
struct Argument {
  int64_t bits = 0;
  const int64_t* slot = nullptr;

  [[nodiscard]] REEL_HOST_DEVICE int64_t integer() const { return slot != nullptr ? *slot : bits; }
  [[nodiscard]] REEL_HOST_DEVICE double real() const { return bits_as<double>(integer()); }
};

/// The first bad index that a kernel met. `op` is a host address, and null while all is well.
struct IndexFault {
  const char* op;
  int64_t index;
  int64_t size;
};

/// Lets a kernel report a bad index. The host throws after the run on the CPU, and at the next wait on the GPU.
struct IndexGuard {
  volatile IndexFault* fault = nullptr;
  const char* op = nullptr;

  void report(int64_t index, int64_t size) const {
    if (fault->op != nullptr) return;
    fault->index = index;
    fault->size = size;
    fault->op = op;
  }

  /// Whether 0 <= index < size. If not, the kernel must leave that memory alone.
  [[nodiscard]] bool admits(int64_t index, int64_t size) const {
    if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) return true;
    report(index, size);
    return false;
  }
};

}  // namespace reel::detail
