#pragma once

#include "reel/backend/cpu/isa.h"
#include "reel/ops/grid/linear.kernel.h"

namespace reel::detail::cpu {

/// A float32 image [channels, height, width], in one channel of which each offset fits in 32 bits.
struct SampledImage {
  const float* data;
  int64_t channels;
  int64_t channel_stride;
  int32_t size[2];
  int32_t stride[2];
};

/// Bilinear interpolation at `count` pairs of x and y. The results of a channel are contiguous.
template <Isa isa>
void sample_points(const sampling::Options& how, const SampledImage& image, const float* places, int64_t count,
                   float* output, int64_t output_channel_stride);

/// Either gradient may be null. That of the image has its strides, and is added to.
struct SampledGradients {
  const float* of_output;
  int64_t output_channel_stride;
  float* by_image;
  float* by_places;
};

template <Isa isa>
void sample_points_backward(const sampling::Options& how, const SampledImage& image, const float* places, int64_t count,
                            const SampledGradients& gradients);

}  // namespace reel::detail::cpu
