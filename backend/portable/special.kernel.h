#pragma once

#include "reel/tensor/base.kernel.h"

// The special functions among a formula's scalar functions. Those that a device's math library lacks are computed in
// double. They are templates, so that a kernel that uses none does not pay for compiling them.

namespace reel::detail::math {

namespace special {

inline constexpr double pi = 3.14159265358979323846;
inline constexpr double root_pi = 1.77245385090551602730;
inline constexpr double root_two = 1.41421356237309504880;
inline constexpr double rounding = 0x1p-54;
inline constexpr int most_terms = 50000;

inline double infinite() { return bits_as<double>(uint64_t{0x7ff0} << 48); }
inline double undefined() { return bits_as<double>(uint64_t{0x7ff8} << 48); }

/// B(2k + 2) / (2k + 2)!, where B are Bernoulli's numbers.
inline double bernoulli_ratio(int k) {
  const double ratios[] = {1.0 / 12,          -1.0 / 720,
                           1.0 / 30240,       -1.0 / 1209600,
                           1.0 / 47900160,    -691.0 / 1307674368000,
                           1.0 / 74724249600, -3617.0 / 10670622842880000.0};
  return ratios[k];
}

/// Hurwitz's zeta function for q > 0, by the Euler-Maclaurin formula.
template <class = void>
double zeta_of_positive(double s, double q) {
  double sum = 0;
  for (int k = 0; k < 12; ++k, ++q) sum += ::pow(q, -s);
  const double power = ::pow(q, -s);
  if (power == 0) return sum;
  sum += power * (q / (s - 1) + 0.5);
  double factor = s * power / q;
  for (int k = 0; k < 8; ++k) {
    sum += bernoulli_ratio(k) * factor;
    factor *= (s + 2 * k + 1) * (s + 2 * k + 2) / (q * q);
  }
  return sum;
}

/// exp(-x) times the modified Bessel function of that order, 0 or 1, for x >= 0.
template <class = void>
double scaled_bessel(int order, double x) {
  double term = order == 0 || x >= 20 ? 1 : x / 2;
  double sum = term;
  for (int k = 1; k < 60 && ::fabs(term) > sum * rounding; ++k) {
    term *= x < 20 ? x * x / (4 * k * (k + order)) : ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x);
    sum += term;
  }
  return x < 20 ? sum * ::exp(-x) : sum / ::sqrt(2 * pi * x);
}

}  // namespace special

#ifdef __CUDACC_RTC__

#define REEL_FROM_CUDA(name, call)                    \
  inline float name(float x) { return ::call##f(x); } \
  inline double name(double x) { return ::call(x); }
REEL_FROM_CUDA(lgamma, lgamma)
REEL_FROM_CUDA(erfcx, erfcx)
REEL_FROM_CUDA(erfinv, erfinv)
REEL_FROM_CUDA(ndtri, normcdfinv)
#undef REEL_FROM_CUDA

#else

template <class T>
T lgamma(T x) {
  int sign = 0;  // Plain lgamma would write it to a global.
  return static_cast<T>(::lgamma_r(x, &sign));
}

template <class T>
T erfcx(T given) {
  const double x = given;
  if (!(x > 25)) return static_cast<T>(::exp(x * x) * ::erfc(x));
  double term = 1;
  double sum = 1;
  for (int k = 1; k < 8; ++k) sum += term *= (0.5 - k) / (x * x);
  return static_cast<T>(sum / x / special::root_pi);
}

namespace special {

/// ndtri for p < 1/4, by Newton's method on the logarithm of the distribution function.
inline double lower_quantile(double p) {
  if (p == 0) return -infinite();
  const double log_p = ::log(p);
  const double t = ::sqrt(-2 * log_p);
  double x = (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)) - t;  // Abramowitz and Stegun, 26.2.22
  for (int step = 0; step < 3; ++step) {
    const double scaled = erfcx(-x / root_two) / 2;
    x -= (::log(scaled) - x * x / 2 - log_p) * scaled * root_two * root_pi;
  }
  return x;
}

}  // namespace special

template <class T>
T erfinv(T given) {
  using namespace special;
  const double y = given;
  if (::fabs(y) > 0.5) return static_cast<T>(::copysign(lower_quantile((1 - ::fabs(y)) / 2) / root_two, y));
  double x = y * root_pi / 2 * (1 + pi / 12 * y * y);
  for (int step = 0; step < 3; ++step) x -= (::erf(x) - y) * root_pi / 2 * ::exp(x * x);
  return static_cast<T>(x);
}

template <class T>
T ndtri(T given) {
  const double p = given;
  if (p < 0.25) return static_cast<T>(special::lower_quantile(p));
  return static_cast<T>(special::root_two * erfinv(2 * p - 1));
}

#endif

template <class T>
T digamma(T given) {
  using namespace special;
  double x = given;
  double sum = 0;
  if (x == 0) return static_cast<T>(::copysign(infinite(), -x));
  if (x < 0) {
    if (x == ::trunc(x)) return static_cast<T>(undefined());
    sum = -pi / ::tan(pi * (x - ::trunc(x)));
    x = 1 - x;
  }
  for (; x < 10; ++x) sum -= 1 / x;
  double factor = 1 / (x * x);
  for (int k = 0; k < 8; ++k) {
    sum -= bernoulli_ratio(k) * factor;
    factor *= (2 * k + 2) * (2 * k + 3) / (x * x);
  }
  return static_cast<T>(sum + ::log(x) - 0.5 / x);
}

template <class T>
T zeta(T power, T shift) {
  using namespace special;
  const double s = power;
  const double q = shift;
  if (s <= 1) return static_cast<T>(s == 1 ? infinite() : undefined());
  if (!(q <= 0)) return static_cast<T>(zeta_of_positive(s, q));
  const double fraction = q - ::floor(q);
  if (fraction == 0) return static_cast<T>(infinite());
  // The terms left of zero are the difference of two series. The power is NaN unless s is whole.
  const double left = zeta_of_positive(s, 1 - fraction) - zeta_of_positive(s, 1 - q);
  return static_cast<T>(zeta_of_positive(s, fraction) + ::pow(-1.0, s) * left);
}

template <class T>
T i0e(T x) {
  return static_cast<T>(special::scaled_bessel(0, ::fabs(static_cast<double>(x))));
}

template <class T>
T i1e(T given) {
  const double x = given;
  return static_cast<T>(::copysign(special::scaled_bessel(1, ::fabs(x)), x));
}

namespace special {

/// The regularized incomplete gamma function, lower or upper. Whichever is the smaller keeps its relative accuracy.
template <class = void>
double incomplete_gamma(double a, double x, bool upper) {
  const auto from_lower = [upper](double lower) { return upper ? 1 - lower : lower; };
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == infinite()))) return undefined();
  if (a == 0 || x == infinite()) return from_lower(1);
  if (x == 0 || a == infinite()) return from_lower(0);
  if (a > 1e7) {  // Wilson and Hilferty's approximation is now the more accurate.
    const double z = (::cbrt(x / a) - 1 + 1 / (9 * a)) * ::sqrt(4.5 * a);
    return ::erfc(upper ? z : -z) / 2;
  }
  const double scale = ::exp(a * ::log(x) - x - math::lgamma(a));
  if (x < a + 1) {
    double term = 1 / a;
    double sum = term;
    for (int k = 1; k < most_terms && term > sum * rounding; ++k) sum += term *= x / (a + k);
    return from_lower(sum * scale);
  }
  // Legendre's continued fraction, by Lentz's method.
  double fraction = x + 1 - a;
  double numerator = fraction;
  double inverse_denominator = 0;
  for (int k = 1; k < most_terms; ++k) {
    const double partial = k * (a - k);
    const double whole = x + 1 - a + 2 * k;
    numerator = whole + partial / numerator;
    inverse_denominator = 1 / (whole + partial * inverse_denominator);
    fraction *= numerator * inverse_denominator;
    if (::fabs(numerator * inverse_denominator - 1) < 8 * rounding) break;
  }
  return upper ? scale / fraction : 1 - scale / fraction;
}

}  // namespace special

template <class T>
T igamma(T a, T x) {
  return static_cast<T>(special::incomplete_gamma(a, x, false));
}

template <class T>
T igammac(T a, T x) {
  return static_cast<T>(special::incomplete_gamma(a, x, true));
}

/// -(d igamma / da) / (d igamma / dx), from the derivatives of the two expansions above. The density cancels, so it
/// holds far into the tails.
template <class T>
T gamma_quantile_slope(T shape, T quantile) {
  using namespace special;
  const double a = shape;
  const double x = quantile;
  if (!(a > 0 && x > 0)) return static_cast<T>(a > 0 && x == 0 ? 0 : undefined());
  if (a > 1e7) return static_cast<T>((a + x) / (2 * a));
  const double log_scale_slope = ::log(x) - digamma(a);
  if (x < a + 1) {
    double term = 1 / a;
    double harmonic = term;
    double sum = term;
    double slope = term * (harmonic - log_scale_slope);
    for (int k = 1; k < most_terms && term > sum * rounding; ++k) {
      sum += term *= x / (a + k);
      harmonic += 1 / (a + k);
      slope += term * (harmonic - log_scale_slope);
    }
    return static_cast<T>(x * slope);
  }
  double fraction = x + 1 - a;
  double numerator = fraction;
  double inverse_denominator = 0;
  // The derivatives of the logarithms of those three.
  double fraction_slope = -1 / fraction;
  double numerator_slope = fraction_slope;
  double denominator_slope = 0;
  for (int k = 1; k < most_terms; ++k) {
    const double partial = k * (a - k);
    const double whole = x + 1 - a + 2 * k;
    numerator_slope = (k - partial * numerator_slope) / numerator - 1;
    denominator_slope = (k - partial * denominator_slope) * inverse_denominator - 1;
    numerator = whole + partial / numerator;
    inverse_denominator = 1 / (whole + partial * inverse_denominator);
    numerator_slope /= numerator;
    denominator_slope *= inverse_denominator;
    fraction *= numerator * inverse_denominator;
    fraction_slope += numerator_slope - denominator_slope;
    const double change = ::fabs(numerator * inverse_denominator - 1) + ::fabs(numerator_slope - denominator_slope);
    if (!(change > 32 * rounding)) break;
  }
  return static_cast<T>(x * (log_scale_slope - fraction_slope) / fraction);
}

}  // namespace reel::detail::math
