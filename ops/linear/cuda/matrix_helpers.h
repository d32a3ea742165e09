#pragma once

#include "reel/backend/cuda/function.h"

// The host's side of matrix_helpers.cuh. Constructing one of these compiles it, and calling it only enqueues.
namespace reel::detail {

/// A matrix as it lies in memory.
struct Lines {
  int64_t count = 0;
  int64_t length = 0;
  int64_t leading = 0;

  friend bool operator==(const Lines&, const Lines&) = default;
};

using SumFunction = cuda::Function<const void*, int64_t, int64_t, int64_t, void*>;

/// Adds up the lines of a matrix.
class SumLines {
 public:
  /// `alignment` divides the matrix's address.
  SumLines(const Lines& lines, int64_t alignment, DType dtype, DType sums_dtype);

  [[nodiscard]] int64_t workspace_bytes() const { return workspace_bytes_; }
  void operator()(const void* matrix, void* sums, void* workspace, cudaStream_t stream) const;

 private:
  Lines lines_;
  cuda::Grid grid_;
  SumFunction first_;
  SumFunction second_;  ///< adds the partial sums, if the lines are shared among several blocks
  int64_t workspace_bytes_ = 0;
};

/// Copies a matrix into a smaller one, or into a larger one with zeros around it.
class CopyResized {
 public:
  CopyResized(const Lines& from, const Lines& to, DType dtype);

  void operator()(const void* source, void* target, cudaStream_t stream) const;

 private:
  Lines from_;
  Lines to_;
  cuda::Grid grid_;
  cuda::Function<const void*, int64_t, int64_t, int64_t, void*, int64_t, int64_t, int64_t> kernel_;
};

/// Adds a vector to every line of a batch of matrices.
class AddBias {
 public:
  AddBias(int64_t batch, int64_t batch_stride, const Lines& lines, DType dtype);

  void operator()(const void* bias, void* target, cudaStream_t stream) const;

 private:
  int64_t batch_;
  int64_t batch_stride_;
  Lines lines_;
  cuda::Grid grid_;
  cuda::Function<const void*, void*, int64_t, int64_t, int64_t, int64_t, int64_t> kernel_;
};

}  // namespace reel::detail
