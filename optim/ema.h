#pragma once

#include <string>
#include <vector>

#include "reel/nn/module.h"

namespace reel::optim {

struct EMAOptions {
  double decay = 0.999;
  bool use_buffers = false;  ///< averages the floating-point buffers too
};

/// An exponential moving average of a model's parameters, kept in float32 if they have a half type.
///
///     optim::EMA ema(model, {.decay = 0.999});
///     ema.update();                  // after each step of the optimizer
///     const auto in_use = ema.use(); // the model has the averages until the end of the scope
class EMA {
 public:
  /// Gives the model its own values back when it ends.
  class InUse {
   public:
    InUse(const InUse&) = delete;
    InUse& operator=(const InUse&) = delete;
    ~InUse();

   private:
    friend class EMA;
    explicit InUse(EMA& ema);
    EMA& ema_;
    std::vector<Tensor> own_values_;
  };

  explicit EMA(const nn::Module& model, const EMAOptions& options = {});
  EMA(EMA&& other) noexcept;
  EMA(const EMA&) = delete;
  EMA& operator=(const EMA&) = delete;
  EMA& operator=(EMA&&) = delete;
  ~EMA();

  /// Moves the averages towards the model's present values, in one launch. The first call copies them.
  void update();
  [[nodiscard]] double decay() const;
  void set_decay(double decay);

  /// The model's state_dict with the averages in place of its values: ready to be saved, or loaded into a model.
  [[nodiscard]] StateDict averaged_state_dict() const;
  [[nodiscard]] InUse use() { return InUse(*this); }

  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state);
  /// Throws what load_state_dict would throw, without loading.
  void check_state_dict(const StateDict& state) const;

 private:
  struct Averages;
  std::unique_ptr<Averages> averages_;
};

}  // namespace reel::optim
