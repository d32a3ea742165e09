#pragma once

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// Stands between this thread's random ops and their generators while it lives.
class DrawFilter {
 public:
  DrawFilter();
  virtual ~DrawFilter();
  DrawFilter(const DrawFilter&) = delete;
  DrawFilter& operator=(const DrawFilter&) = delete;

  /// What draw() returns. A call of draw() from here reaches the outer filter, or the generator.
  virtual RandomDraw on_draw(const std::optional<Generator>& generator) = 0;

 private:
  friend RandomDraw draw(const std::optional<Generator>& generator);
  DrawFilter* outer_;
};

}  // namespace reel::detail
