#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "reel/tensor/error.h"

namespace reel {

/// Where a tensor lives: "cpu", "cuda" (which is "cuda:0") or "cuda:N".
class Device {
 public:
  /// The CPU.
  constexpr Device() = default;
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name != nullptr ? name : "")) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}

  [[nodiscard]] static constexpr Device cpu() { return {}; }
  [[nodiscard]] static Device cuda(int index = 0);

  [[nodiscard]] constexpr bool is_cpu() const { return index_ < 0; }
  [[nodiscard]] constexpr bool is_cuda() const { return index_ >= 0; }
  /// The GPU's number, or -1 for the CPU.
  [[nodiscard]] constexpr int index() const { return index_; }

  friend constexpr bool operator==(Device, Device) = default;

 private:
  int index_ = -1;
};

[[nodiscard]] std::string to_string(Device device);

/// Where new tensors and modules go: the innermost DefaultDevice of this thread, else the REEL_DEVICE environment
/// variable, else the first GPU if there is one, else the CPU.
[[nodiscard]] Device default_device();

/// Sets this thread's default device while it lives.
class DefaultDevice {
 public:
  [[nodiscard]] explicit DefaultDevice(Device device);
  ~DefaultDevice();
  DefaultDevice(const DefaultDevice&) = delete;
  DefaultDevice& operator=(const DefaultDevice&) = delete;

 private:
  std::optional<Device> previous_;
};

/// Blocks until the work queued on `device` is done, and throws any error that it flagged, such as an index out of
/// range.
void synchronize(Device device = default_device());

namespace gpu {

/// Whether this build has CUDA and the machine a usable GPU.
[[nodiscard]] bool is_available();
[[nodiscard]] int device_count();

}  // namespace gpu
}  // namespace reel

template <>
struct fmt::formatter<reel::Device> : reel::detail::TextFormatter<reel::Device> {};
