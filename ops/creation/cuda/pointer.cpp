#include "reel/backend/cuda/runtime.h"
#include "reel/ops/creation/factory.h"

namespace reel::detail {

void check_device_pointer(std::string_view op, const void* pointer, Device device) {
  cuda::activate(device);
  cudaPointerAttributes attributes{};
  cuda::check(cudaPointerGetAttributes(&attributes, pointer), "cudaPointerGetAttributes");
  if (attributes.type == cudaMemoryTypeUnregistered) {
    fail(op, "the pointer is to host memory, not to {}; leave out .device, and copy the result with to()", device);
  }
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != device.index()) {
    fail(op, "the pointer is to memory of cuda:{}, not of {}", attributes.device, device);
  }
}

}  // namespace reel::detail
