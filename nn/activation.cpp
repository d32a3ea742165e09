#include "reel/nn/activation.h"

#include "reel/nn/init.h"

namespace reel {
namespace {

const char* inplace_text(bool inplace) { return inplace ? ", inplace=True" : ""; }

int64_t checked_slopes(int64_t count) {
  if (count <= 0) detail::fail("PReLU", "num_parameters must be positive, but is {}", count);
  return count;
}

}  // namespace

namespace detail {

Tensor relu_with(const Tensor& input, const InplaceOptions& options) {
  return options.inplace ? input.relu_() : input.relu();
}

std::string settings_text(const InplaceOptions& options) { return options.inplace ? "inplace=True" : ""; }
std::string settings_text(const EluOptions& options) {
  return fmt::format("alpha={:#}{}", options.alpha, inplace_text(options.inplace));
}
std::string settings_text(const GeluOptions& options) { return fmt::format("approximate='{}'", options.approximate); }
std::string settings_text(const GluOptions& options) { return fmt::format("dim={}", options.dim); }
std::string settings_text(const HardtanhOptions& options) {
  return fmt::format("min_val={:#}, max_val={:#}{}", options.min_val, options.max_val, inplace_text(options.inplace));
}
std::string settings_text(const LeakyReluOptions& options) {
  return fmt::format("negative_slope={}{}", options.negative_slope, inplace_text(options.inplace));
}
std::string settings_text(const ShrinkOptions& options) { return fmt::format("{}", options.lambd); }
std::string settings_text(const SoftplusOptions& options) {
  return fmt::format("beta={:#}, threshold={:#}", options.beta, options.threshold);
}

}  // namespace detail

namespace nn {

std::string Threshold::extra_repr() const {
  return fmt::format("threshold={}, value={}{}", threshold, value, inplace_text(options.inplace));
}

PReLU::PReLU(const PReLUOptions& settings)
    : options(settings), weight(empty_parameter("weight", {checked_slopes(settings.num_parameters)})) {
  reset_parameters();
}

void PReLU::reset_parameters() { init::constant_(weight, options.init); }

std::string PReLU::extra_repr() const { return fmt::format("num_parameters={}", options.num_parameters); }

}  // namespace nn
}  // namespace reel
