#pragma once

#include <cmath>
#include <limits>

#include "reel/backend/cpu/simd.h"

// The functions that networks spend their time in, for vectors of float or double. They are inline, so that kernels can
// fuse them, and several times as fast as SLEEF's, which has the rest. exp is within 1 ulp and the others within 3.
namespace reel::detail::cpu {
inline namespace REEL_ISA {

template <class V>
inline constexpr bool holds_floats = same_type<Element<V>, float>;
template <class V>
using BitsOf = Vector<std::conditional_t<holds_floats<V>, uint32_t, uint64_t>>;

template <class V>
[[gnu::always_inline]] inline BitsOf<V> sign_bits(V x) {
  return std::bit_cast<BitsOf<V>>(x) & std::bit_cast<BitsOf<V>>(-V{});
}

template <class V>
[[gnu::always_inline]] inline V magnitude(V x) {
  return std::bit_cast<V>(std::bit_cast<BitsOf<V>>(x) ^ sign_bits(x));
}

template <class V>
[[gnu::always_inline]] inline V with_sign_of(V positive, V model) {
  return std::bit_cast<V>(std::bit_cast<BitsOf<V>>(positive) | sign_bits(model));
}

/// NaN stays.
template <class V>
[[gnu::always_inline]] inline V at_most(V x, Element<V> bound) {
  // With a constant bound, GCC 12 would compare and blend.
#if REEL_VECTOR_BYTES == 64
  if constexpr (holds_floats<V>) return _mm512_maskz_min_ps(0xffff, splat(bound), x);
  if constexpr (!holds_floats<V>) return _mm512_maskz_min_pd(0xff, splat(bound), x);
#elif REEL_VECTOR_BYTES == 32
  if constexpr (holds_floats<V>) return _mm256_min_ps(splat(bound), x);
  if constexpr (!holds_floats<V>) return _mm256_min_pd(splat(bound), x);
#else
  return x > bound ? splat(bound) : x;
#endif
}

/// The compiler makes this one instruction.
template <class V>
[[gnu::always_inline]] inline V sqrt(V x) {
  V result;
#pragma omp simd
  for (int i = 0; i < lanes<Element<V>>; ++i) result[i] = std::sqrt(x[i]);
  return result;
}

/// Horner's rule for every `step`th coefficient from `first` on.
template <size_t first, size_t step, class V, size_t count>
[[gnu::always_inline]] inline V horner(V x, const Element<V> (&coefficients)[count]) {
  if constexpr (first + step >= count) {
    return splat(coefficients[first]);
  } else {
    return horner<first + step, step>(x, coefficients) * x + coefficients[first];
  }
}

/// The lowest coefficient comes first. A long one's even and odd terms are summed apart, which halves the latency.
template <class V, class... T>
[[gnu::always_inline]] inline V polynomial(V x, T... lowest_first) {
  const Element<V> coefficients[] = {lowest_first...};
  if constexpr (sizeof...(T) < 10) {
    return horner<0, 1>(x, coefficients);
  } else {
    return horner<1, 2>(x * x, coefficients) * x + horner<0, 2>(x * x, coefficients);
  }
}

/// e^x as 2^exponent · (1 + fraction).
template <class V>
struct Exponential {
  using T = Element<V>;
  static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
  /// Adding this rounds to a whole number, and leaves that in the lowest bits.
  static constexpr T rounder = 3 * static_cast<T>(uint64_t{1} << (fraction_bits - 1));

  [[gnu::always_inline]] explicit Exponential(V x) : exponent(rounded(x * static_cast<T>(1.4426950408889634))) {
    // log 2 in two parts, the first short enough for an exact product (Cody and Waite).
    if constexpr (holds_floats<V>) {
      const V r = x - exponent * 0.693359375F + exponent * 2.12194440e-4F;
      // A minimax fit of the relative error over |r| <= log(2) / 2.
      fraction = r + r * r * polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836658012F, 0.00138825073F);
    } else {
      const V r = x - exponent * 0x1.62e42feep-1 - exponent * 0x1.a39ef35793c76p-33;
      fraction = r + r * r *
                         polynomial(r, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
                                    1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800);
    }
  }

  [[gnu::always_inline]] static V rounded(V x) { return x + rounder - rounder; }

  /// For a whole `n` that is the exponent of a normal number.
  [[gnu::always_inline]] static V two_to(V n) {
    constexpr T bias = std::numeric_limits<T>::max_exponent - 1;
    return std::bit_cast<V>(std::bit_cast<BitsOf<V>>(n + (rounder + bias)) << fraction_bits);
  }

  V exponent;
  V fraction;
};

template <class V>
[[gnu::always_inline]] inline V exp(V x) {
  using T = Element<V>;
  // Computing an underflow is slow on many processors, and masked scores ask for many.
  const Mask<V> underflows = x < static_cast<T>(holds_floats<V> ? -104 : -745.2);
  const Exponential<V> e(at_most(underflows ? V{} : x, holds_floats<V> ? 89 : 710));
  V result = 1 + e.fraction;
#if REEL_VECTOR_BYTES == 64
  if constexpr (holds_floats<V>) {
    result = _mm512_maskz_scalef_ps(0xffff, result, e.exponent);
  } else {
    result = _mm512_maskz_scalef_pd(0xff, result, e.exponent);
  }
#else
  const V half = e.rounded(e.exponent * T{0.5});  // Two factors reach the subnormal numbers and infinity.
  result = result * e.two_to(half) * e.two_to(e.exponent - half);
#endif
  return underflows ? V{} : result;
}

template <class V>
[[gnu::always_inline]] inline V expm1(V x) {
  using T = Element<V>;
  const Exponential<V> e(at_most(x < -40 ? splat(T{-40}) : x, holds_floats<V> ? 89 : 710));
  const V half_power = e.two_to(e.exponent - 1);  // The whole would overflow before the result does.
  const V result = 2 * (half_power * e.fraction + (half_power - T{0.5}));
  return magnitude(x) < T{0x1p-60} ? x : result;
}

template <class V>
[[gnu::always_inline]] inline V tanh(V x) {
  const Exponential<V> e(2 * at_most(magnitude(x), 20));
  const V power = e.two_to(e.exponent);
  const V less_one = power * e.fraction + (power - 1);
  return with_sign_of(less_one / (less_one + 2), x);
}

template <class V>
[[gnu::always_inline]] inline V sigmoid(V x) {
  // Beside 1, a power below e^-40 is lost. The other bound has the exponent of infinity, which gives 0.
  const Exponential<V> e(at_most(-at_most(x, 40), holds_floats<V> ? 89 : 710));
  return 1 / ((1 + e.fraction) * e.two_to(e.exponent) + 1);
}

#if REEL_VECTOR_BYTES == 64
/// A polynomial about the nearest of 0, 0.25, ..., 3.75, each a least-squares fit of the relative error. A register
/// holds one coefficient of all sixteen. From 4 on, erf rounds to 1.
[[gnu::always_inline]] inline Floats erf(Floats x) {
  static constexpr Floats coefficients[] = {
      {0, 0.2763264F, 0.5204999F, 0.71115565F, 0.8427008F, 0.92290014F, 0.96610516F, 0.9866717F, 0.9953223F, 0.9985373F,
       0.999593F, 0.9998994F, 0.9999779F, 0.9999957F, 0.9999993F, 0.9999999F},
      {1.1283791F, 1.0600142F, 0.87878263F, 0.6429311F, 0.4151075F, 0.23652112F, 0.11893029F, 0.05277499F, 0.020666985F,
       0.007142319F, 0.0021782846F, 0.0005862775F, 0.00013925321F, 2.9189097e-05F, 5.3994513e-06F, 8.8082226e-07F},
      {0, -0.26499814F, -0.43938446F, -0.4821946F, -0.4151081F, -0.29565433F, -0.17839809F, -0.09235748F, -0.04133404F,
       -0.016069822F, -0.005445327F, -0.0016120345F, -0.00041765734F, -9.482787e-05F, -1.8887202e-05F, -3.3087326e-06F},
      {-0.37610805F, -0.3091977F, -0.14647749F, 0.02677866F, 0.1383691F, 0.16753499F, 0.138753F, 0.09015891F,
       0.048223503F, 0.02172467F, 0.00834995F, 0.0027602513F, 0.00078901736F, 0.00019577309F, 4.228298e-05F,
       8.092854e-06F},
      {0, 0.1260439F, 0.1819117F, 0.15005694F, 0.06929061F, -0.0056613456F, -0.044146366F, -0.047891624F, -0.034433432F,
       -0.019151047F, -0.008687852F, -0.003296997F, -0.001061754F, -0.00029278078F, -6.955466e-05F, -1.3898933e-05F},
      {0.111460134F, 0.08112847F, 0.008116093F, -0.052436925F, -0.068917535F, -0.047084592F, -0.014996479F,
       0.006443466F, 0.013005158F, 0.01064053F, 0.0061331796F, 0.0027734295F, 0.0010272227F, 0.00031846733F,
       8.371637e-05F, 1.3058158e-05F}};
  constexpr float rounder = Exponential<Floats>::rounder / 4;  // to quarters, whose number is then in the lowest bits
  const Floats a = at_most(magnitude(x), 4);
  const Floats shifted = at_most(a, 3.75) + rounder;
  const auto of = [=](int power) __attribute__((always_inline)) {
    return _mm512_maskz_permutexvar_ps(0xffff, std::bit_cast<__m512i>(shifted), coefficients[power]);
  };
  const Floats t = a - (shifted - rounder);
  return with_sign_of<Floats>(of(0) + t * (of(1) + t * (of(2) + t * (of(3) + t * (of(4) + t * of(5))))), x);
}
#else
/// Minimax fits of erf(x) / x - 1 below 1, and of log(erfc(x)) from there to 4, where erf rounds to 1.
[[gnu::always_inline]] inline Floats erf(Floats x) {
  const Floats a = at_most(magnitude(x), 4);
  const Floats near = a + a * polynomial(a * a, 0.128379166F, -0.37612626F, 0.112835854F, -0.026853811F, 0.00518832775F,
                                         -0.000801019254F, 7.85385782e-05F);
  const Exponential<Floats> e(polynomial(a, -0.000733457622F, -1.12545991F, -0.640914977F, -0.100643642F, 0.0206313394F,
                                         -0.00263911253F, 0.000154241716F));
  return with_sign_of(a < 1 ? near : 1 - (1 + e.fraction) * e.two_to(e.exponent), x);
}
#endif

/// Chebyshev fits of erf(x) / x - 1 below 1, and of erfc(x) · exp(x²) in (x - 3) / (x + 3) from there to 6.
[[gnu::always_inline]] inline Vector<double> erf(Vector<double> x) {
  const Vector<double> a = at_most(magnitude(x), 6);
  const auto near = a + a * polynomial(a * a, 0.12837916709551256, -0.37612638903183543, 0.11283791670945006,
                                       -0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692,
                                       0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
                                       -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10);
  const auto scaled =
      polynomial((a - 3) / (a + 3), 0.17900115118138996, -0.3262335600430372, 0.24560380171233487, -0.15011593650077898,
                 0.07166583719747308, -0.024392499318915004, 0.004269136356961225, 0.0007077464666941425,
                 -0.0005970624964924544, 4.525434558991009e-05, 6.406279226046039e-05, -1.2845780030775907e-05,
                 -8.00978093907608e-06, 2.0135111426447427e-06, 1.2755818949624478e-06, 3.381355142042904e-09);
  const Exponential<Vector<double>> e(-a * a);
  return with_sign_of(a < 1 ? near : 1 - scaled * (1 + e.fraction) * e.two_to(e.exponent), x);
}

}  // namespace REEL_ISA
}  // namespace reel::detail::cpu
