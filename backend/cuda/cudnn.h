#pragma once

#include <cudnn.h>

#include <memory>
#include <type_traits>

#include "reel/backend/cuda/runtime.h"
#include "reel/runtime/primitive.h"

// What every cuDNN route shares.
namespace reel::detail::cuda {

/// Throws an Error that names `call` and gives cuDNN's reason.
void check(cudnnStatus_t status, const char* call);

/// This thread's handle for the current GPU, set to `stream`. Get it while preparing too, so that it exists by the run.
cudnnHandle_t cudnn(cudaStream_t stream = compute_stream());

cudnnDataType_t cudnn_type(DType dtype);

/// Owns a descriptor: `Descriptor<cudnnLRNDescriptor_t, cudnnCreateLRNDescriptor, cudnnDestroyLRNDescriptor>`.
template <class Handle, auto Create, auto Destroy>
class Descriptor {
 public:
  Descriptor() {
    Handle handle = nullptr;
    check(Create(&handle), "creating a descriptor");
    owner_.reset(handle);
  }

  operator Handle() const { return owner_.get(); }

 private:
  struct Deleter {
    void operator()(Handle handle) const { Destroy(handle); }
  };
  std::unique_ptr<std::remove_pointer_t<Handle>, Deleter> owner_;
};

using TensorDescriptor = Descriptor<cudnnTensorDescriptor_t, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor>;

/// Whether a classic descriptor can hold this layout: not empty, not broadcast, and under 2^31 elements.
bool fits_descriptor(const Layout& layout);
/// Dimensions of size 1 get the strides that a packed tensor would have, since cuDNN judges the format by them.
TensorDescriptor describe(const Shape& shape, const Strides& strides, DType dtype);
inline TensorDescriptor describe(const Use& operand) {
  return describe(operand.shape(), operand.strides(), operand.dtype());
}

/// `alpha` and `beta`: doubles for float64 data, floats for all else.
const void* one(DType dtype);
const void* zero(DType dtype);

}  // namespace reel::detail::cuda
