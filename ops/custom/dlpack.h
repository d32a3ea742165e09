#pragma once

#include "reel/ops/custom/stream.h"
#include "reel/tensor/tensor.h"

// <dlpack/dlpack.h> defines these, the second from version 1.0 on.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// Sharing memory with other libraries through DLPack, without a copy. The tape does not see their writes.
namespace reel {

struct DLPackOptions {
  /// The stream on which the other library uses a GPU tensor. It is ordered against reel's when the memory is handed
  /// over and again when it is given back, so it must live that long.
  gpu::Stream stream = nullptr;
};

/// The memory of `tensor`, kept alive until the receiver calls the result's deleter, which it must do once.
[[nodiscard]] DLManagedTensor* to_dlpack(const Tensor& tensor, const DLPackOptions& options = {});

/// A tensor over the memory of `managed`, whose deleter is called when the last tensor that shares it goes.
/// If this throws, `managed` still belongs to the caller.
[[nodiscard]] Tensor from_dlpack(DLManagedTensor* managed, const DLPackOptions& options = {});

/// The same two for DLPack 1. A read-only tensor is copied and given back at once, since any of reel's can be written.
[[nodiscard]] DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor, const DLPackOptions& options = {});
[[nodiscard]] Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed, const DLPackOptions& options = {});

}  // namespace reel
