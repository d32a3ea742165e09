#pragma once

#include "reel/tensor/settings.h"

namespace reel::testing {

/// Turns use_deterministic_algorithms on while it lives.
class Deterministic {
 public:
  Deterministic() { use_deterministic_algorithms(true); }
  ~Deterministic() { use_deterministic_algorithms(before_); }
  Deterministic(const Deterministic&) = delete;
  Deterministic& operator=(const Deterministic&) = delete;

 private:
  bool before_ = are_deterministic_algorithms_enabled();
};

}  // namespace reel::testing
