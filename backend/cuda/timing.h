#pragma once

#include <optional>
#include <vector>

#include "reel/runtime/backend.h"

namespace reel::detail::cuda {

using Event = GpuBackend::Event;

Event record_event(Device device);
bool has_passed(const Event& event);
double milliseconds_between(const Event& start, const Event& end);
void stall(Device device, int64_t microseconds);

/// Scratch tensors in place of a launch's operands, on the current GPU. Floating-point ones hold small values and all
/// others zeros; every Argument is zero.
class Scratch final : public Stopwatch {
 public:
  explicit Scratch(Uses operands);

  [[nodiscard]] std::optional<double> milliseconds(const Plan& plan) const override;
  /// Whether the plan, given nothing but NaN, writes NaN to operand number `result`.
  [[nodiscard]] bool keeps_nan(const Plan& plan, size_t result) const;

 private:
  [[nodiscard]] Run run_with(const Storage& workspace) const;

  Device device_;
  std::vector<Tensor> buffers_;
  std::vector<void*> data_;
};

}  // namespace reel::detail::cuda
