#include "reel/tensor/settings.h"

#include <atomic>
#include <cstdlib>

#include "reel/tensor/checks.h"
#include "reel/tensor/primitive.h"

namespace reel {
namespace {

std::atomic<bool> deterministic = false;
std::atomic<bool> tf32 = true;

bool means_vendor(std::string_view op, std::string_view choice) {
  return detail::choose(op, "the choice", choice, {"auto", "vendor"}) == 1;
}

std::atomic<bool>& vendor_kernels() {
  static std::atomic<bool> vendor = [] {
    const char* choice = std::getenv("REEL_KERNELS");
    return choice != nullptr && *choice != '\0' && means_vendor("REEL_KERNELS", choice);
  }();
  return vendor;
}

}  // namespace

void use_deterministic_algorithms(bool enabled) { deterministic = enabled; }
bool are_deterministic_algorithms_enabled() { return deterministic; }

void gpu::allow_tf32(bool allowed) { tf32 = allowed; }
bool gpu::is_tf32_allowed() { return tf32; }

void gpu::set_kernels(std::string_view choice) { vendor_kernels() = means_vendor("set_kernels", choice); }
std::string_view gpu::kernels() { return vendor_kernels() ? "vendor" : "auto"; }

bool detail::prefers_vendor(Device device) { return device.is_cuda() && vendor_kernels(); }

}  // namespace reel
