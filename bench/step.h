#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "reel/capture/capture.h"
#include "workloads/workloads.h"

namespace reel::bench {

enum class Mode : uint8_t { eager, capture, frozen, capture_unfused };

/// `name` is "eager", "capture" or "frozen".
Mode mode_named(std::string_view name);

/// zero_grad, forward, loss, backward and optimizer step on a batch; for inference, the forward pass alone.
class Step {
 public:
  using Function = std::function<Tensor(const Batch&)>;

  Step(const Workload& work, Mode mode);

  /// Returns the loss.
  Tensor operator()(const Batch& batch) { return captured_ ? (*captured_)(batch) : eager_(batch); }

  [[nodiscard]] int64_t replays() const { return captured_ ? captured_->replays() : 0; }
  [[nodiscard]] std::string describe() const { return captured_ ? captured_->describe() : ""; }

 private:
  Function eager_;
  std::optional<Captured<Function>> captured_;
};

/// One batch of each of the workload's shapes.
std::vector<Batch> draw_cycle(const Workload& work);

/// The wall time of one call of `work`, averaged over `count` calls and including the device's share.
double milliseconds(const std::function<void()>& work, int count);

}  // namespace reel::bench
