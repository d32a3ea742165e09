#pragma once

#include <cstdint>
#include <functional>

#include "reel/tensor/tensor.h"

namespace reel::detail {

/// The loss at a distance along a direction.
struct LinePoint {
  double distance = 0;
  double loss = 0;
  double slope = 0;
  Tensor gradient{};
};

struct LineSearch {
  double first_distance;
  double resolution;  ///< points that are closer than this are not told apart
  int64_t most_evaluations;
};

/// A point that meets the strong Wolfe conditions, or else the lowest one found (Nocedal and Wright, algorithms 3.5
/// and 3.6). `start` is at distance 0, and its slope is negative. A loss that is not finite counts as too high.
LinePoint strong_wolfe(const std::function<LinePoint(double)>& evaluate, const LinePoint& start,
                       const LineSearch& search);

}  // namespace reel::detail
