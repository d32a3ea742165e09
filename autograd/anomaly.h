#pragma once

#include <optional>

namespace reel::autograd {

struct AnomalyOptions {
  bool check_inf = true;  ///< false looks for NaN only
};

/// While it lives, the first op of this thread that produces a NaN or an infinity, forward or backward, throws an Error
/// that names it. An infinity that an op is given, as in `masked_fill(mask, -INFINITY)`, may be passed on.
/// It synchronizes after each op, so it is for debugging.
class DetectAnomaly {
 public:
  [[nodiscard]] explicit DetectAnomaly(const AnomalyOptions& options = {});
  ~DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;

 private:
  std::optional<AnomalyOptions> previous_;
};

}  // namespace reel::autograd
