#pragma once

#include <vector>

#include "reel/tensor/impl.h"

namespace reel::detail::capture {

/// What a buffer of a traced program stands for in one call.
struct Binding {
  /// Null for a temporary. One that the step made and left behind has no memory until the program runs.
  Storage* storage = nullptr;
  int64_t base = 0;      ///< where the buffer starts in the storage, in bytes
  uint64_t version = 0;  ///< the storage's, before the step

  [[nodiscard]] std::byte* address() const { return storage->data + base; }
};

/// What a program's buffers and slots stand for in one call.
struct Bindings {
  std::vector<Binding> buffers;
  std::vector<int64_t> slots;
};

/// Whether the memory may change without a new version.
inline bool is_volatile(const Storage& storage) { return storage.is_borrowed || storage.is_exposed; }

}  // namespace reel::detail::capture
