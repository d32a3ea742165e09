#include "reel/backend/cuda/cudnn.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "reel/backend/cuda/siblings.h"
#include "reel/runtime/per_thread.h"
#include "reel/tensor/layout.h"

namespace reel::detail::cuda {
namespace {

/// cuDNN prints and aborts if one of its parts is missing, so look for them before calling it.
void check_installation() {
  for (const char* part :
       {"graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
    const std::string name = fmt::format("libcudnn_{}.so.{}", part, CUDNN_MAJOR);
    const std::string path = sibling_of(fmt::format("libcudnn.so.{}", CUDNN_MAJOR).c_str(), name);
    if (access(path.c_str(), R_OK) == 0 || dlopen(name.c_str(), RTLD_LAZY) != nullptr) continue;
    fail("cuDNN", "{} is missing; install all of cuDNN's libraries in one folder", name);
  }
}

/// Making a handle takes a tenth of a second, so those of threads that have ended are kept for new ones.
class HandlePool {
 public:
  cudnnHandle_t take(int device) {
    const std::scoped_lock lock(mutex_);
    if (const auto spare = spare_.find(device); spare != spare_.end()) return spare_.extract(spare).mapped();
    check_installation();
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    return handle;
  }

  void give_back(int device, cudnnHandle_t handle) {
    const std::scoped_lock lock(mutex_);
    spare_.emplace(device, handle);
  }

  static HandlePool& shared() {
    static auto* pool = new HandlePool;
    return *pool;
  }

 private:
  std::mutex mutex_;
  std::multimap<int, cudnnHandle_t> spare_;
};

struct ThreadHandles {
  struct Lease {
    cudnnHandle_t handle = nullptr;
    cudaStream_t stream = nullptr;
  };

  ~ThreadHandles() {
    for (size_t device = 0; device < leases.size(); ++device) {
      if (leases[device].handle != nullptr)
        HandlePool::shared().give_back(static_cast<int>(device), leases[device].handle);
    }
  }

  SmallVector<Lease, 16> leases;
};

}  // namespace

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char reason[1024] = {};
  cudnnGetLastErrorString(reason, sizeof(reason));
  const std::string message = fmt::format("cuDNN: {}: {}. {}", call, cudnnGetErrorString(status), reason);
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) throw OutOfMemory(message);
  throw Error(message);
}

cudnnHandle_t cudnn(cudaStream_t stream) {
  auto& handles = per_thread<ThreadHandles>();
  const int device = current_device().index();
  if (handles.leases.size() <= static_cast<size_t>(device)) handles.leases.resize(device + 1);
  ThreadHandles::Lease& lease = handles.leases[device];
  if (lease.handle == nullptr) lease.handle = HandlePool::shared().take(device);
  if (lease.stream != stream) check(cudnnSetStream(lease.handle, stream), "cudnnSetStream");
  lease.stream = stream;
  return lease.handle;
}

cudnnDataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case float64:
      return CUDNN_DATA_DOUBLE;
    case float32:
      return CUDNN_DATA_FLOAT;
    case bfloat16:
      return CUDNN_DATA_BFLOAT16;
    case float16:
      return CUDNN_DATA_HALF;
    case int64:
      return CUDNN_DATA_INT64;
    case int32:
      return CUDNN_DATA_INT32;
    default:
      fail("cuDNN", "it does not take {}", dtype);
  }
}

bool fits_descriptor(const Layout& layout) {
  return layout.shape.size() <= CUDNN_DIM_MAX && layout.shape.numel() > 0 && extent(layout) < INT32_MAX &&
         !may_overlap_itself(layout);
}

TensorDescriptor describe(const Shape& shape, const Strides& strides, DType dtype) {
  Strides canonical = strides;
  if (same_strides(shape, strides, contiguous_strides(shape))) canonical = contiguous_strides(shape);
  if (shape.size() == 4 || shape.size() == 5) {
    // A tensor that fits both formats is described in the one that its strides suggest.
    const Strides last = strides_for("cuDNN", shape, shape.size() == 4 ? channels_last : channels_last_3d);
    const bool is_only_fit = !same_strides(shape, strides, contiguous_strides(shape));
    if (same_strides(shape, strides, last) && (is_only_fit || suggested_format({shape, strides}) != contiguous_format))
      canonical = last;
  }
  std::vector<int> sizes(shape.begin(), shape.end());
  std::vector<int> steps;
  for (const int64_t stride : canonical) steps.push_back(static_cast<int>(std::max<int64_t>(stride, 1)));
  sizes.resize(std::max<size_t>(sizes.size(), 3), 1);
  steps.resize(sizes.size(), 1);

  TensorDescriptor descriptor;
  check(cudnnSetTensorNdDescriptor(descriptor, cudnn_type(dtype), static_cast<int>(sizes.size()), sizes.data(),
                                   steps.data()),
        "describing a tensor");
  return descriptor;
}

const void* one(DType dtype) {
  static constexpr double wide = 1;
  static constexpr float narrow = 1;
  return dtype == float64 ? static_cast<const void*>(&wide) : &narrow;
}

const void* zero(DType /*dtype*/) {
  static constexpr double either = 0;
  return &either;
}

}  // namespace reel::detail::cuda
