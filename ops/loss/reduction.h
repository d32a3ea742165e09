#pragma once

#include <string_view>

#include "reel/tensor/checks.h"

namespace reel::detail {

enum class LossReduction : uint8_t { none, mean, sum };

inline LossReduction loss_reduction(std::string_view op, std::string_view name) {
  return static_cast<LossReduction>(choose(op, "reduction", name, {"none", "mean", "sum"}));
}

}  // namespace reel::detail
