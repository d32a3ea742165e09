#pragma once

#include <cstdint>
#include <vector>

#include "reel/optim/optimizer.h"

namespace reel {

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  int64_t growth_interval = 2000;  ///< the scale grows after this many steps in a row without overflow
  bool enabled = true;             ///< if not, every call passes through
};

/// Scales the loss so that float16 gradients do not underflow, and skips the steps in which they overflow.
/// All of that is decided on the device: only get_scale() synchronizes.
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer);
///     scaler.update();
class GradScaler {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});
  GradScaler(GradScaler&&) = default;
  GradScaler& operator=(GradScaler&&) = default;
  GradScaler(const GradScaler&) = delete;
  GradScaler& operator=(const GradScaler&) = delete;
  ~GradScaler() = default;

  [[nodiscard]] Tensor scale(const Tensor& loss);
  /// Divides the optimizer's gradients by the scale. Call it before clipping them; otherwise step() does.
  void unscale_(optim::Optimizer& optimizer);
  /// Steps the optimizer, unless one of its gradients holds an infinity or a NaN.
  void step(optim::Optimizer& optimizer);
  /// Adjusts the scale, once all optimizers have been stepped.
  void update();
  /// Sets the scale instead.
  void update(double new_scale);

  [[nodiscard]] double get_scale() const;
  [[nodiscard]] bool is_enabled() const { return options_.enabled; }

  /// PyTorch's keys; empty if the scaler is not enabled.
  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state);
  /// Throws what load_state_dict would throw, without loading.
  void check_state_dict(const StateDict& state) const;

 private:
  /// An optimizer whose gradients have been unscaled since the last update().
  struct Unscaled {
    const optim::Optimizer* optimizer;
    Tensor found_inf;
    bool stepped;
  };
  [[nodiscard]] Unscaled* find(const optim::Optimizer& optimizer);

  GradScalerOptions options_;
  Tensor scale_;
  Tensor growth_tracker_;
  std::vector<Unscaled> unscaled_;
};

}  // namespace reel
