#pragma once

#include "reel/runtime/launch.h"

namespace reel::detail {

/// Spares the lookup of a plan, for one thread's launches that all have the same primitive, device, dtypes, shapes and
/// strides.
class KeptPlan {
 public:
  /// Does what launch() does.
  void launch(const Launch& call);

 private:
  std::shared_ptr<const Plan> plan_;  ///< for fully aligned operands
  int switches_ = 0;                  ///< the settings under which it was chosen
};

}  // namespace reel::detail
