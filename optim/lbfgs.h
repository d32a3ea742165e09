#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "reel/optim/optimizer.h"

namespace reel::optim {

struct LBFGSOptions {
  double lr = 1;
  int64_t max_iter = 20;              ///< iterations in one step
  std::optional<int64_t> max_eval{};  ///< calls of the closure in one step; 1.25 * max_iter by default
  double tolerance_grad = 1e-7;       ///< a step ends when no element of the gradient is larger
  double tolerance_change = 1e-9;     ///< or when the loss or the parameters change by less
  int64_t history_size = 100;         ///< each entry holds two numbers for each element of the parameters
  std::string line_search_fn{};       ///< "" takes steps of `lr`; or "strong_wolfe"
};

/// The limited-memory BFGS method, for smooth losses without noise. It has one group, on one device.
class LBFGS : public Optimizer {
 public:
  explicit LBFGS(const std::vector<Tensor>& params, const LBFGSOptions& options = {});

  /// `closure` clears the gradients, computes the loss, calls backward() and returns the loss. This returns the first
  /// such loss. It synchronizes several times in each iteration, so it cannot be captured; the closure can.
  Tensor step(const std::function<Tensor()>& closure);

 private:
  class History;

  /// Throws, since there is no closure.
  void step() override;
  [[nodiscard]] Shape state_shape(const Tensor& parameter, std::string_view name) const override;
  [[nodiscard]] bool has_joint_state() const override { return true; }
};

}  // namespace reel::optim
