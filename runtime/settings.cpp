#include "reel/tensor/settings.h"

#include <atomic>

#include "reel/runtime/route.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

std::atomic<bool> deterministic = false;
std::atomic<bool> tf32 = true;

std::atomic<bool>& vendor_kernels() {
  static std::atomic<bool> vendor = detail::choose_from_environment("launch", "REEL_KERNELS", {"auto", "vendor"}) == 1;
  return vendor;
}

}  // namespace

void use_deterministic_algorithms(bool enabled) { deterministic = enabled; }
bool are_deterministic_algorithms_enabled() { return deterministic; }

void gpu::allow_tf32(bool allowed) { tf32 = allowed; }
bool gpu::is_tf32_allowed() { return tf32; }

void gpu::set_kernels(std::string_view choice) {
  vendor_kernels() = detail::choose("set_kernels", "the choice", choice, {"auto", "vendor"}) == 1;
}
std::string_view gpu::kernels() { return vendor_kernels() ? "vendor" : "auto"; }

bool detail::is_enabled(Tier tier, Device device) {
  return tier != Tier::on_request || (device.is_cuda() && vendor_kernels());
}

}  // namespace reel
