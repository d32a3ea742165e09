#pragma once

#include "reel/runtime/allocate.h"

// Copying and filling below the tape: nothing here is recorded.
namespace reel::detail {

/// Broadcasts and converts `source` into `target`, between devices too.
void copy_into(const Tensor& target, const Tensor& source);
void fill_with(const Tensor& target, Scalar value);
/// `tensor` itself if it already has that format, else a copy.
Tensor packed(const Tensor& tensor, MemoryFormat format = contiguous_format);

/// A contiguous tensor on `device` with the values at `host`.
Tensor from_host(const void* host, const Shape& shape, DType dtype, Device device);

}  // namespace reel::detail
