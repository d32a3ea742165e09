#pragma once

#include <memory>
#include <span>

#include "reel/runtime/route.h"
#include "reel/tensor/tensor.h"

namespace reel::detail {

/// Copies batches to a GPU through a ring of pinned buffers, on a stream of its own, so that a copy overlaps the step
/// before it. A batch's number picks its buffer; fewer batches than there are buffers may be between stage and upload.
class Uploader {
 public:
  virtual ~Uploader() = default;

  /// Replaces the CPU tensors with copies in pinned memory. Any thread may call it.
  virtual void stage(int64_t number, std::span<Tensor* const> tensors) = 0;
  /// Replaces those with GPU tensors, and starts to fill them. They must be neither used nor dropped before join().
  virtual void upload(int64_t number, std::span<Tensor* const> tensors) = 0;
  /// Makes the compute stream, not the host, wait for the last upload.
  virtual void join() = 0;
};

using UploaderRoute = Route<std::unique_ptr<Uploader>(Device, int64_t buffers)>;
inline constinit UploaderRoute make_uploader;

}  // namespace reel::detail
