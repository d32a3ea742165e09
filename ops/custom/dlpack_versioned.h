#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

// Debian 12 and Ubuntu 22.04 have DLPack 0.6. The layout of this struct is fixed for all of version 1.
#ifndef DLPACK_MAJOR_VERSION
struct DLManagedTensorVersioned {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace reel::detail {

inline constexpr uint64_t dlpack_read_only = 1;  ///< a bit of `flags`

}  // namespace reel::detail
