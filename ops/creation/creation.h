#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "reel/ops/creation/literal.h"
#include "reel/tensor/tensor.h"

namespace reel {

/// Uninitialised elements.
[[nodiscard]] Tensor empty(const Shape& shape, const TensorOptions& options = {});
[[nodiscard]] Tensor zeros(const Shape& shape, const TensorOptions& options = {});
[[nodiscard]] Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// bool_, int64 or float32 by default, after the kind of `fill_value`.
[[nodiscard]] Tensor full(const Shape& shape, Scalar fill_value, const TensorOptions& options = {});

/// These take the shape, dtype, device and order of strides from `input`.
[[nodiscard]] Tensor empty_like(const Tensor& input, const TensorOptions& options = {});
[[nodiscard]] Tensor zeros_like(const Tensor& input, const TensorOptions& options = {});
[[nodiscard]] Tensor ones_like(const Tensor& input, const TensorOptions& options = {});
[[nodiscard]] Tensor full_like(const Tensor& input, Scalar fill_value, const TensorOptions& options = {});

/// A copy of `data`: `tensor(2.0)`, `tensor({{1, 2}, {3, 4}})`, `tensor(vector)`.
/// Plain numbers give bool_, int64 or float32. A vector or span keeps the type of its elements.
[[nodiscard]] Tensor tensor(const TensorLiteral& data, const TensorOptions& options = {});

struct FromBlobOptions {
  std::optional<DType> dtype{};  ///< that of the pointer, or float32 for `void*`
  Device device{};               ///< where the memory is: the CPU unless given, whatever default_device() says
  bool requires_grad = false;
  std::optional<Strides> strides{};      ///< in elements; row-major by default
  std::function<void(void*)> deleter{};  ///< gets the pointer once the last tensor over it is dropped
};

/// A tensor over memory that the caller owns, without a copy. Without a deleter the memory must outlive the tensor, its
/// views and any work queued on them. If this throws, the deleter has not run and never will.
[[nodiscard]] Tensor from_blob(void* data, const Shape& shape, const FromBlobOptions& options = {});
template <detail::Element T>
  requires(!std::is_const_v<T>)
[[nodiscard]] Tensor from_blob(T* data, const Shape& shape, FromBlobOptions options = {}) {
  options.dtype = options.dtype.value_or(detail::dtype_of<T>());
  return from_blob(static_cast<void*>(data), shape, options);
}

/// `start`, `start + step` and so on, short of `end`. int64 by default if all three are integers, else float32.
[[nodiscard]] Tensor arange(Scalar end, const TensorOptions& options = {});
[[nodiscard]] Tensor arange(Scalar start, Scalar end, const TensorOptions& options = {});
[[nodiscard]] Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options = {});

/// `steps` evenly spaced values from `start` to `end`, both included.
[[nodiscard]] Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options = {});

struct LogspaceOptions {
  double base = 10;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool requires_grad = false;
};

/// `base` to the power of linspace(start, end, steps).
[[nodiscard]] Tensor logspace(double start, double end, int64_t steps, const LogspaceOptions& options = {});

/// Ones on the diagonal of an n by n, or n by m, matrix.
[[nodiscard]] Tensor eye(int64_t n, const TensorOptions& options = {});
[[nodiscard]] Tensor eye(int64_t n, int64_t m, const TensorOptions& options = {});

struct MeshgridOptions {
  std::string indexing = "ij";  ///< "xy" swaps the first two dimensions
};

/// Each of the vectors expanded over the grid that they span together. The results are views.
[[nodiscard]] std::vector<Tensor> meshgrid(const TensorList& tensors, const MeshgridOptions& options = {});

/// A copy in new memory, through which the gradient flows. It keeps the order of the strides.
[[nodiscard]] Tensor clone(const Tensor& input);

}  // namespace reel
