#pragma once

#include "reel/backend/portable/math.kernel.h"

// The terms that generated code computes in another way than the portable functions do. The tests' emulators get plain
// forms of the instructions.
namespace reel::detail {

/// Two floats rounded to a half type. The instruction for a pair has four times the throughput of that for one.
template <class T>
uint32_t rounded_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (same_type<T, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return T(low).bits | uint32_t{T(high).bits} << 16;
#endif
}

/// `value` as it would be after being stored as a Via.
template <class Result, class Via, class T>
Result rounded_as(T value) {
  if constexpr (same_type<Via, BFloat16> && same_type<T, float>) {
    return convert<Result>(bits_as<float>(rounded_pair<Via>(0, value)));
  } else if constexpr (same_type<Via, Float16> && same_type<T, float>) {
    return convert<Result>(bits_as<Via>(static_cast<uint16_t>(rounded_pair<Via>(value, 0))));
  } else {
    return convert<Result>(convert<Via>(value));
  }
}

/// Subnormal results become 0.
inline float rough_exp2(float power) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
#else
  return math::pow(2.0F, power);
#endif
}

/// Two instructions in place of eight, with a relative error of about |x| / 2^24.
inline float rough_exp(float x) { return rough_exp2(x * 1.44269504F); }

/// Half as long as the exact one. It and its distance from 1 have relative errors of about 2^-15, until rounding
/// takes over. The polynomial is a minimax fit of -log2(erfc(x)) up to 4.2, and keeps rising beyond.
inline float rough_erf(float x) {
  const float size = math::abs(x);
  float power = -0.00257650378F;
  power = power * size + 0.0280510767F;
  power = power * size - 0.146658642F;
  power = power * size - 0.919338699F;
  power = power * size - 1.62784998F;
  return size < 0x1p-7F ? x * 1.12837917F : math::copysign(1 - rough_exp2(power * size), x);
}

/// The reciprocal is within one unit in the last place. An exact division would make SiLU bound by arithmetic.
template <bool IsRough>
float quick_sigmoid(float x) {
  float value = 1 + (IsRough ? rough_exp(-x) : math::exp(-x));
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#else
  return 1 / value;
#endif
}

}  // namespace reel::detail
