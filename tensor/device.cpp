#include "reel/tensor/device.h"

#include <charconv>

namespace reel {

Device::Device(std::string_view name) {
  if (name == "cpu") return;
  index_ = 0;
  if (name == "cuda") return;
  if (name.starts_with("cuda:")) {
    const auto [end, error] = std::from_chars(name.begin() + 5, name.end(), index_);
    if (error == std::errc() && end == name.end() && index_ >= 0) return;
  }
  detail::fail("device", R"("{}" is not "cpu", "cuda" or "cuda:N")", name);
}

Device Device::cuda(int index) {
  if (index < 0) detail::fail("device", "a GPU's index cannot be {}", index);
  Device device;
  device.index_ = index;
  return device;
}

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index()); }

}  // namespace reel
