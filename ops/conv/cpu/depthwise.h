#pragma once

#include <cstdint>
#include <span>

#include "reel/backend/cpu/isa.h"

// The inner loops of a depthwise convolution whose channels are contiguous.
namespace reel::detail::cpu {

/// Neighbouring positions of the target, which all have the same taps within the source.
struct DepthwiseRun {
  /// The offsets of the first channel: in the source for the first position, and in a filter of [taps, channels].
  struct Tap {
    int64_t source;
    int64_t filter;
  };

  std::span<const Tap> taps;
  int64_t target;  ///< the offset of the first position
  int64_t positions;
  int64_t channels;
  int64_t source_step;
  int64_t target_step;
};

/// `bias` may be null.
template <Isa isa>
void correlate_run(const DepthwiseRun& run, const float* source, const float* filter, const float* bias, float* target);

/// `gradient` is the target's.
template <Isa isa>
void add_filter_gradient(const DepthwiseRun& run, const float* source, const float* gradient, float* filter);

}  // namespace reel::detail::cpu
