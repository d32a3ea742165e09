#include "reel/tensor/device.h"

#include <cstdlib>

#include "reel/runtime/backend.h"
#include "reel/runtime/observer.h"

namespace reel {
namespace {

thread_local std::optional<Device> guarded_default;

Device process_default() {
  const char* name = std::getenv("REEL_DEVICE");
  if (name == nullptr || *name == '\0') return gpu::is_available() ? Device::cuda() : Device::cpu();
  try {
    const Device device(name);
    detail::check_available(device);
    return device;
  } catch (const Error& error) {
    detail::fail("REEL_DEVICE", "{}", error.what());
  }
}

}  // namespace

Device default_device() {
  if (guarded_default) return *guarded_default;
  static const Device device = process_default();
  return device;
}

DefaultDevice::DefaultDevice(Device device) : previous_(guarded_default) {
  detail::check_available(device);
  guarded_default = device;
}

DefaultDevice::~DefaultDevice() { guarded_default = previous_; }

void synchronize(Device device) {
  detail::check_available(device);
  detail::note_host_effect("synchronize", "wait after the step");
  if (device.is_cuda()) detail::gpu_backend->synchronize(device);
}

bool gpu::is_available() { return device_count() > 0; }

int gpu::device_count() { return detail::gpu_backend != nullptr ? detail::gpu_backend->device_count() : 0; }

constinit const detail::GpuBackend* detail::gpu_backend = nullptr;

void detail::check_available(Device device) {
  if (device.is_cpu() || device.index() < gpu::device_count()) return;
  if (gpu::is_available()) fail("device", "{} does not exist: this machine has {} GPU(s)", device, gpu::device_count());
  fail("device", "{} is not available: {}", device,
       gpu_backend != nullptr ? gpu_backend->absence_reason()
                              : "this build of reel has no CUDA back end (configure with -DREEL_CUDA=ON)");
}

}  // namespace reel
