#pragma once

#include "reel/tensor/base.kernel.h"

// What a kernel is given beside its operands.
namespace reel::detail {

/// A number that reaches a kernel when it runs, so that one plan serves all values. A replay cannot change a kernel's
/// parameters, so there `slot` points to device memory that each replay updates.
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

/// Lets a kernel report a bad index. The host throws after the run on the CPU, and at the next synchronization on the
/// GPU.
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
