#pragma once

#include <cstdint>

#include "reel/backend/portable/philox.kernel.h"
#include "reel/runtime/argument.kernel.h"

// From random words to samples, for both devices. The logarithm and the sine are polynomials of our own: they vectorise
// on the CPU, and with every product rounded on its own they give the same bits there as on the GPU.
namespace reel::detail::sampler {

enum class Distribution : uint8_t { uniform, normal };

/// A product that nvcc does not fuse with the sum that follows.
REEL_HOST_DEVICE inline float times(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

REEL_HOST_DEVICE inline float polynomial(float /*x*/, float constant) { return constant; }
template <class... Floats>
REEL_HOST_DEVICE inline float polynomial(float x, float constant, Floats... higher) {
  return constant + times(x, polynomial(x, higher...));
}

/// log(x) for a normal, positive x: with x = 2^e · m and m near 1, log(m) = 2 atanh((m − 1) / (m + 1)).
REEL_HOST_DEVICE inline float logarithm(float x) {
  constexpr int32_t root_of_half = 0x3f3504f3;
  const int32_t shifted = bits_as<int32_t>(x) - root_of_half;
  const auto m = bits_as<float>((shifted & 0x7fffff) + root_of_half);
  const float s = (m - 1) / (m + 1);
  return times(static_cast<float>(shifted >> 23), 0.69314718F) +
         times(s, polynomial(times(s, s), 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9));
}

struct Pair {
  float first, second;
};

/// Two standard normal samples (Box and Muller, 1958). The radius has 31 bits, which reach 6.6 deviations.
REEL_HOST_DEVICE inline Pair normal_pair(uint32_t radial, uint32_t angular) {
  const float tail = times(static_cast<float>(static_cast<int32_t>(radial >> 1)) + 0.5F, 0x1p-31F);
  const float radius = sqrtf(times(-2.0F, logarithm(tail)));
  // An angle within 45 degrees of the x axis. The word's two lowest bits mirror it into the other three quarters.
  const float angle = times(static_cast<float>(static_cast<int32_t>(angular) >> 8) + 0.5F, 0.78539816F * 0x1p-23F);
  const float squared = times(angle, angle);
  const float sine = times(angle, polynomial(squared, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880));
  const float cosine = polynomial(squared, 1.0F, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320);
  const float along = times((angular & 1) != 0 ? -radius : radius, cosine);
  const float across = times(radius, sine);
  return (angular & 2) != 0 ? Pair{across, along} : Pair{along, across};
}

/// The samples that two neighbouring words stand for.
template <Distribution distribution>
REEL_HOST_DEVICE inline Pair sample(uint32_t first, uint32_t second) {
  if constexpr (distribution == Distribution::normal) {
    return normal_pair(first, second);
  } else {
    return {unit_interval(first), unit_interval(second)};
  }
}

}  // namespace reel::detail::sampler
