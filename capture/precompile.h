#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "reel/runtime/primitive.h"

namespace reel::detail::capture {

/// Compiles a GPU's maps side by side, but only once one launch of a list has turned out to be new: as a rule all its
/// kernels are cached.
class Precompiler {
 public:
  struct Map {
    const Primitive* primitive;
    Uses uses;
    Device device;
  };

  /// `map_at` gives nothing for a launch that is no map.
  Precompiler(size_t count, std::function<std::optional<Map>(size_t)> map_at)
      : count_(count), map_at_(std::move(map_at)) {}

  /// Call it after making the plan of each launch, in order.
  void has_planned(size_t launch);

 private:
  using Clock = std::chrono::steady_clock;

  size_t count_;
  std::function<std::optional<Map>(size_t)> map_at_;
  Clock::time_point last_ = Clock::now();
};

}  // namespace reel::detail::capture
