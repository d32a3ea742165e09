#include "reel/optim/line_search.h"

#include <algorithm>
#include <cmath>

namespace reel::detail {
namespace {

constexpr double sufficient_decrease = 1e-4;
constexpr double sufficient_flattening = 0.9;

/// The minimum of the cubic through two points, within [low, high]; the middle of that if there is none.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double low, double high) {
  const double width = b.distance - a.distance;
  const double bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), width);
  const double minimum = b.distance - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return std::isnan(minimum) ? (low + high) / 2 : std::clamp(minimum, low, high);
}

}  // namespace

LinePoint strong_wolfe(const std::function<LinePoint(double)>& evaluate, const LinePoint& start,
                       const LineSearch& search) {
  LinePoint best = start;
  const auto is_too_high = [&](const LinePoint& point) {
    return !std::isfinite(point.loss + point.slope) ||
           point.loss > start.loss + sufficient_decrease * point.distance * start.slope ||
           (best.distance > 0 && point.loss >= best.loss);
  };
  const auto is_flat = [&](const LinePoint& point) {
    return std::abs(point.slope) <= -sufficient_flattening * start.slope;
  };

  // Go further until an acceptable point lies between `best` and `bound`.
  int64_t left = search.most_evaluations;
  LinePoint bound;
  for (double distance = search.first_distance;;) {
    if (left-- <= 0) return best;
    bound = evaluate(distance);
    if (is_too_high(bound)) break;
    if (is_flat(bound)) return bound;
    std::swap(best, bound);
    if (best.slope >= 0) break;
    distance = cubic_minimum(bound, best, distance + 0.01 * (distance - bound.distance), 10 * distance);
  }

  // Narrow that interval. A trial near an end gains little, so two in a row are not allowed.
  for (bool was_near_end = false; left > 0; --left) {
    const auto [low, high] = std::pair<double, double>(std::minmax(best.distance, bound.distance));
    if (high - low < search.resolution) break;
    const double margin = 0.1 * (high - low);
    double distance = cubic_minimum(best, bound, low, high);
    const double inside = std::clamp(distance, low + margin, high - margin);
    if (was_near_end || distance == low || distance == high) distance = inside;
    was_near_end = distance != inside;

    LinePoint trial = evaluate(distance);
    if (is_too_high(trial)) {
      bound = std::move(trial);
      continue;
    }
    if (is_flat(trial)) return trial;
    if (trial.slope * (bound.distance - best.distance) >= 0) bound = best;
    best = std::move(trial);
  }
  return best;
}

}  // namespace reel::detail
