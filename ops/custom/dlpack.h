#pragma once

#include "reel/ops/custom/stream.h"
#include "reel/tensor/tensor.h"

struct DLManagedTensor;  // <dlpack/dlpack.h> defines it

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

}  // namespace reel
